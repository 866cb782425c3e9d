// Where the axes are marked, and with what.

import { DAY, date, HOUR, MINUTE, number, SECOND } from "./format.js";

/** @typedef {{at: number, text: string}} Tick */

const TIME_STEPS = [
  [1, 2, 5, 10, 20, 50, 100, 200, 500],
  [1, 2, 5, 10, 15, 30].map((count) => count * SECOND),
  [1, 2, 5, 10, 15, 30].map((count) => count * MINUTE),
  [1, 2, 3, 6, 12].map((count) => count * HOUR),
  [1, 2, 7, 14].map((count) => count * DAY),
].flat();

/**
 * The shortest round length of time that is at least `length`.
 * @param {number} length
 */
export const roundStep = (length) => TIME_STEPS.find((step) => step >= length) ?? Math.ceil(length / DAY) * DAY;

/** @param {number} value */
const finite = (value) => Math.min(Math.max(value, -Number.MAX_VALUE), Number.MAX_VALUE);

/**
 * About `count` round values, of which the first and the last enclose `low` and `high`.
 * @type {(low: number, high: number, count: number) => Tick[]}
 */
export function valueTicks(low, high, count) {
  const size = Math.max(Math.abs(low), Math.abs(high));
  const margin = high - low > Math.max(size * 1e-12, 1e-300) ? 0 : size > 1e-300 ? size / 10 : 1;
  const rough = finite(high - low + 2 * margin) / count;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * ([1, 2, 5].find((factor) => factor * power >= rough) ?? 10);
  const [first, last] = [Math.floor(low / step - margin / step), Math.ceil(high / step + margin / step)];
  // A large counter's ticks differ only in their last digits.
  const digits = Math.min(Math.max(Math.ceil(Math.log10(size / step)) + 1, 3), 15);
  const ticks = Array.from({ length: last - first + 1 }, (_, place) => (first + place) * step);
  return ticks.map(finite).map((at) => ({ at, text: number(at, digits) }));
}

/**
 * About `count` values for a logarithmic axis, of which the first and the last enclose `low` and `high`.
 * @type {(low: number, high: number, count: number) => Tick[]}
 */
export function logTicks(low, high, count) {
  const first = Math.floor(Math.log10(low));
  const decades = Math.max(Math.ceil(Math.log10(high)) - first, 1);
  const stride = Math.ceil(decades / count);
  const powers = Array.from({ length: Math.ceil(decades / stride) + 1 }, (_, place) => 10 ** (first + place * stride));
  const factors = 3 * decades <= count ? [1, 2, 5] : [1];
  const all = powers.flatMap((power) => factors.map((factor) => finite(factor * power)));
  const start = Math.max(
    all.findLastIndex((at) => at <= low),
    0,
  );
  const end = Math.max(all.findLastIndex((at) => at < high) + 2, start + 2);
  return all.slice(start, end).map((at) => ({ at, text: number(at, 3) }));
}

/**
 * At most about `count` round local times.
 * @type {(from: number, to: number, count: number) => Tick[]}
 */
export function timeTicks(from, to, count) {
  const rough = (to - from) / count;
  const step = TIME_STEPS.find((step) => step >= rough);
  if (step === undefined) return monthTicks(from, to, Math.ceil(rough / (30 * DAY)));
  /** @param {number} time */
  const zone = (time) => new Date(time).getTimezoneOffset() * MINUTE;
  const ticks = [];
  for (let local = Math.ceil((from - zone(from)) / step) * step; local + zone(from) <= to; local += step) {
    const at = local + zone(step < HOUR ? from : local + zone(from));
    ticks.push({ at, text: date(at, timeParts(step, local % DAY === 0)) });
  }
  return ticks;
}

/** @type {(step: number, midnight: boolean) => Intl.DateTimeFormatOptions} */
function timeParts(step, midnight) {
  if (midnight) return { month: "short", day: "numeric" };
  if (step < SECOND) return { minute: "2-digit", second: "2-digit", fractionalSecondDigits: 3 };
  return { timeStyle: step < MINUTE ? "medium" : "short" };
}

/** @type {(from: number, to: number, months: number) => Tick[]} */
function monthTicks(from, to, months) {
  const ticks = [];
  for (const at = new Date(new Date(from).getFullYear(), 0); +at <= to; at.setMonth(at.getMonth() + months)) {
    if (+at >= from) ticks.push({ at: +at, text: date(+at, { year: "numeric", month: "short" }) });
  }
  return ticks;
}
