// Numbers, sizes and times for people.

/** @type {(amount: number) => string} */
export const count = (amount) =>
  amount.toLocaleString("en-US", { maximumFractionDigits: amount < 100 ? 1 : 0, signDisplay: "negative" });

/** @type {(amount: number, noun: string) => string} */
export const counted = (amount, noun) => `${count(amount)} ${noun}${amount === 1 ? "" : "s"}`;

/** @type {(bytes: number) => string} */
export function size(bytes) {
  const power = Math.min(5, Math.floor(Math.log10(Math.max(1, bytes)) / 3));
  const value = bytes / 1000 ** power;
  return `${value.toFixed(value < 10 && power > 0 ? 1 : 0)} ${["B", "kB", "MB", "GB", "TB", "PB"][power]}`;
}

/** @type {(ms: number) => string} */
export const latency = (ms) =>
  ms === 0 ? "0" : ms < 1 ? `${Math.round(ms * 1000)} µs` : ms < 1000 ? `${count(ms)} ms` : `${count(ms / 1000)} s`;

/** @type {(seconds: number) => string} */
export function duration(seconds) {
  const whole = Math.max(0, Math.floor(seconds));
  if (whole < 60) return `${whole} s`;
  /** @type {(large: string, largeSeconds: number, small: string, smallSeconds: number) => string} */
  const twoUnits = (large, largeSeconds, small, smallSeconds) => {
    const rest = Math.floor((whole % largeSeconds) / smallSeconds);
    return `${count(Math.floor(whole / largeSeconds))} ${large}${rest ? ` ${rest} ${small}` : ""}`;
  };
  if (whole < 3600) return twoUnits("min", 60, "s", 1);
  return whole < 86400 ? twoUnits("h", 3600, "min", 60) : twoUnits("d", 86400, "h", 3600);
}

/** In the browser's time zone, and in ISO's order, which Sweden's is. @type {(unixMs: number) => string} */
export const moment = (unixMs) => new Date(unixMs).toLocaleString("sv-SE");
/** @type {(unixMs: number) => string} */
export const timeOfDay = (unixMs) => new Date(unixMs).toLocaleTimeString("sv-SE");

/** As etcdctl shows a lease. @type {(decimal: string) => string} */
export const leaseId = (decimal) => BigInt.asUintN(64, BigInt(decimal)).toString(16).padStart(16, "0");
