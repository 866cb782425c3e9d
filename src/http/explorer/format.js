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
export const whole = (count) => count.toLocaleString("en");

/** @type {(count: string, sum: string) => string} */
export const histogram = (count, sum) => `count ${count}, sum ${sum}`;

/** @type {(value: import("./api.js").Value) => string} */
export function exact(value) {
  if (typeof value !== "object") return String(value);
  return "float" in value ? value.float : histogram(exact(value.histogram.count), exact(value.histogram.sum));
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

// A table has a thousand times, and making a format takes far longer than using one.
const INSTANT = new Intl.DateTimeFormat(undefined, { hourCycle: "h23", dateStyle: "medium", timeStyle: "medium" });

/** @param {number} time */
export const instant = (time) => INSTANT.format(time);

/**
 * With its milliseconds, if it has any.
 * @param {number} time
 */
export function preciseInstant(time) {
  const milliseconds = new Date(time).getMilliseconds();
  const fraction = milliseconds > 0 ? `.${String(milliseconds).padStart(3, "0")}` : "";
  const parts = INSTANT.formatToParts(time);
  return parts.map(({ type, value }) => (type === "second" ? value + fraction : value)).join("");
}

/** @param {number} time */
export const zonedInstant = (time) => date(time, { dateStyle: "medium", timeStyle: "long" });

/** @type {(from: number, to: number) => string} */
export const period = (from, to) => `${instant(from)} – ${zonedInstant(to)}`;

/** @param {Record<string, string>} labels */
export const labels = (labels) =>
  Object.entries(labels)
    .map(([name, value]) => `${name}=${value}`)
    .join(", ");
