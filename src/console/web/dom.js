// Makes elements and keeps them up to date. A string always becomes a text node, and never markup.

/** @typedef {(event: any) => unknown} Handler */
/** @typedef {Record<string, string | number | boolean | null | undefined | Handler | Record<string, string>>} Properties */

/** @type {WeakMap<EventTarget, Record<string, Handler>>} */
const handlers = new WeakMap();

/** @type {(event: Event) => void} */
function dispatch(event) {
  if (event.currentTarget) handlers.get(event.currentTarget)?.[event.type]?.(event);
}

/** @type {(element: Element, own: Record<string, Handler>) => void} */
function listen(element, own) {
  handlers.set(element, own);
  for (const type of Object.keys(own)) element.addEventListener(type, dispatch);
}

/** @type {(child: Child, nodes?: Node[]) => Node[]} */
function toNodes(child, nodes = []) {
  if (Array.isArray(child)) for (const each of child) toNodes(each, nodes);
  else if (child instanceof Node) nodes.push(child);
  else if (child || child === 0) nodes.push(document.createTextNode(String(child)));
  return nodes;
}

/** @type {(node: Node) => boolean} */
const isOwned = (node) => node instanceof Element && node.hasAttribute("data-owned");

/** Moving an element would cost it the focus, so one that is on the page stays there until `update`. @type {WeakMap<Node, Node>} */
const placeholders = new WeakMap();

/** @type {(node: Node) => Node} */
function placeholderFor(node) {
  const placeholder = document.createComment("");
  placeholders.set(placeholder, node);
  return placeholder;
}

/** @type {<E extends HTMLElement | SVGElement>(element: E, properties: Properties, children: Child) => E} */
function fill(element, properties, children) {
  /** @type {Record<string, Handler>} */
  const own = {};
  for (const [name, value] of Object.entries(properties)) {
    if (typeof value === "function") own[name.replace(/^on/, "")] = value;
    // The security policy forbids the attribute, and allows this.
    else if (value && typeof value === "object")
      for (const [key, text] of Object.entries(value)) element.style.setProperty(key, text);
    else if (value !== false && value !== null && value !== undefined)
      element.setAttribute(name, value === true ? "" : String(value));
  }
  listen(element, own);
  for (const node of toNodes(children)) element.append(isOwned(node) && node.isConnected ? placeholderFor(node) : node);
  return element;
}

/** @type {<T extends keyof HTMLElementTagNameMap>(tag: T, properties?: Properties, ...children: Child[]) => HTMLElementTagNameMap[T]} */
export const h = (tag, properties = {}, ...children) => fill(document.createElement(tag), properties, children);

/** @type {(tag: keyof SVGElementTagNameMap, properties?: Properties, ...children: Child[]) => SVGElement} */
export const svg = (tag, properties = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), properties, children);

/** @type {(old: Node, next: Node) => boolean} */
function patch(old, next) {
  if (old === next || (next instanceof Comment && old === placeholders.get(next))) return true;
  if (old.nodeName !== next.nodeName || isOwned(old) || isOwned(next)) return false;
  if (
    !(old instanceof HTMLElement || old instanceof SVGElement) ||
    !(next instanceof HTMLElement || next instanceof SVGElement)
  ) {
    if (old.nodeValue !== next.nodeValue) old.nodeValue = next.nodeValue;
    return true;
  }
  for (const name of old.getAttributeNames()) if (!next.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of next.attributes) {
    if (name === "style") old.style.cssText = value;
    else if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  if (old instanceof HTMLInputElement && next instanceof HTMLInputElement) old.checked = next.checked;
  listen(old, handlers.get(next) ?? {});
  patchChildren(old, [...next.childNodes]);
  return true;
}

/**
 * Changes only what differs, so that the focus, a selection and a scroll position stay. An element that
 * its maker goes on changing must have `data-owned`, which makes it take its place as it is.
 * @type {(parent: Element, ...children: Child[]) => void}
 */
export function update(parent, ...children) {
  patchChildren(parent, toNodes(children));
  const comments = document.createNodeIterator(parent, NodeFilter.SHOW_COMMENT);
  for (let comment; (comment = comments.nextNode());)
    comment.parentNode?.replaceChild(placeholders.get(comment) ?? comment, comment);
}

/** @type {(parent: Element, next: Node[]) => void} */
function patchChildren(parent, next) {
  const old = [...parent.childNodes];
  for (const node of old.slice(next.length)) node.remove();
  next.forEach((node, index) => {
    const before = old[index];
    if (before?.parentNode !== parent) parent.insertBefore(node, parent.childNodes[index] ?? null);
    else if (!patch(before, node)) before.replaceWith(node);
  });
}
