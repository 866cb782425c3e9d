// Numbers, times and series as people read them. Times are milliseconds.

export const SECOND = 1000;
export const MINUTE = 60 * SECOND;
export const HOUR = 60 * MINUTE;
export const DAY = 24 * HOUR;

/** @type {Record<string, number>} */
export const UNITS = { y: 365.25 * DAY, d: DAY, h: HOUR, m: MINUTE, s: SECOND, ms: 1 };

/**
 * @param {number} value
 * @param {number} digits
 */
export function number(value, digits = 4) {
  const size = Math.abs(value);
  if (size >= 1e18 || (size > 0 && size < 1e-4)) return value.toExponential(digits - 1).replace(/\.?0*e/, "e");
  const power = size < 1e4 ? 0 : Math.floor(Math.log10(size) / 3);
  return Number((value / 1000 ** power).toPrecision(digits)) + ["", "k", "M", "G", "T", "P", "E"][power];
}

/** @param {number} count */
export function bytes(count) {
  const power = Math.min(Math.floor(Math.log2(Math.max(count, 1)) / 10), 4);
  return `${number(count / 1024 ** power, 3)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

/** @param {number} length */
export function duration(length) {
  const [name, unit] = Object.entries(UNITS).find(([, unit]) => length >= unit) ?? ["ms", 1];
  return `${number(length / unit, 3)} ${name === "m" ? "min" : name}`;
}

/**
 * @param {number} time
 * @param {Intl.DateTimeFormatOptions} parts
 */
export const date = (time, parts) => new Date(time).toLocaleString(undefined, { hourCycle: "h23", ...parts });

/** @param {number} time */
export const instant = (time) => date(time, { dateStyle: "medium", timeStyle: "medium" });

/** @param {Record<string, string>} labels */
export const labels = (labels) =>
  Object.entries(labels)
    .map(([name, value]) => `${name}=${value}`)
    .join(", ");
