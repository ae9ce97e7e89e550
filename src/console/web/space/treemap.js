// Divides a rectangle by weights, into parts that are close to squares (Bruls, Huizing and van Wijk's "squarified" layout).

/** @typedef {{ x: number, y: number, width: number, height: number }} Rectangle */

/**
 * The weights must be positive, and in descending order.
 * @type {(weights: number[], width: number, height: number) => Rectangle[]}
 */
export function squarify(weights, width, height) {
  const sum = (/** @type {number[]} */ numbers) => numbers.reduce((a, b) => a + b, 0);
  const scale = (width * height) / sum(weights);
  const areas = weights.map((weight) => weight * scale);
  /** @type {Rectangle[]} */
  const placed = [];
  let [x, y] = [0, 0];
  while (areas.length) {
    const isColumn = width - x >= height - y;
    const side = Math.max(Number.EPSILON, isColumn ? height - y : width - x);
    const worstRatio = (/** @type {number} */ length) => {
      const thickness = sum(areas.slice(0, length)) / side;
      return Math.max(...areas.slice(0, length).map((area) => Math.max(thickness ** 2 / area, area / thickness ** 2)));
    };
    let length = 1;
    while (length < areas.length && worstRatio(length + 1) <= worstRatio(length)) length++;
    const strip = areas.splice(0, length);
    const thickness = sum(strip) / side;
    let offset = 0;
    for (const extent of strip.map((area) => area / thickness)) {
      placed.push(
        isColumn
          ? { x, y: y + offset, width: thickness, height: extent }
          : { x: x + offset, y, width: extent, height: thickness },
      );
      offset += extent;
    }
    if (isColumn) x += thickness;
    else y += thickness;
  }
  return placed;
}
