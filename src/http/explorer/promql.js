// Evaluates PromQL: over the range for the chart, and at its end for the table.

import { MAX_CURVES, MAX_ROWS, MAX_STEPS } from "./answer.js";
import { address, isTruncated, prometheus, Refusal, TRUNCATED } from "./api.js";
import { duration, histogram, MINUTE, period, SECOND, zonedInstant } from "./format.js";
import { range } from "./state.js";
import { writeSeries } from "./syntax.js";
import { roundStep } from "./ticks.js";

/**
 * @typedef {import("./answer.js").Answer} Answer
 * @typedef {import("./chart.js").Range} Range
 * @typedef {[seconds: number, value: string]} Pair
 * @typedef {[rule: number, lower: string, upper: string, count: string]} Bucket
 * @typedef {[seconds: number, histogram: {count: string, sum: string, buckets?: Bucket[]}]} HistogramPair
 * @typedef {{histogram?: HistogramPair, histograms?: HistogramPair[]}} Histograms
 * @typedef {{metric: Record<string, string>, value?: Pair, values?: Pair[]} & Histograms} Row
 * @typedef {{resultType: "vector" | "matrix", result: Row[]}} Rows
 * @typedef {{resultType: "scalar" | "string", result: Pair}} Single
 */

const LOOKBACK = 5 * MINUTE;
const HEATMAP_STEPS = 120;
const PERCENTILES = [50, 90, 99];
const BETWEEN_STEPS =
  "The result is empty. Samples may lie between the steps: try a shorter range, or check the names.";

/** @type {(state: import("./state.js").State, signal: AbortSignal) => Promise<Answer>} */
export async function evaluate(state, signal) {
  const shown = range(state);
  if (state.view === "table") return atEnd(state.query, shown, MAX_ROWS, signal);
  try {
    const answer = await overRange(state.query, shown, roundStep((shown.to - shown.from) / MAX_STEPS), signal);
    const isHistograms = answer.series.every((series) => series.samples.every((sample) => sample.buckets));
    return isHistograms && answer.series.length > 0 ? await asHeatmap(state.query, shown, signal) : answer;
  } catch (error) {
    // A range vector, such as `cpu[5m]`, and a string have no steps. They can only be evaluated at one time.
    const hasNoSteps = error instanceof Refusal && error.status === 400 && !error.message.includes("parse error");
    if (!hasNoSteps) throw error;
    const answer = await atEnd(state.query, shown, MAX_CURVES, signal);
    const from = Math.min(shown.from, ...answer.series.map((series) => series.samples[0].time));
    return { ...answer, range: { from, to: shown.to } };
  }
}

/** @param {Range} range */
export const heatmapStep = ({ from, to }) => roundStep((to - from) / HEATMAP_STEPS);

/**
 * Adds up the histograms that `query` gives, and takes the percentiles of that sum.
 * @type {(query: string, range: Range, signal: AbortSignal) => Promise<Answer>}
 */
export async function asHeatmap(query, range, signal) {
  const step = heatmapStep(range);
  // The query may end in a comment.
  const sum = `sum(${query}\n)`;
  const queries = [sum, ...PERCENTILES.map((percent) => `histogram_quantile(${percent / 100}, ${sum})`)];
  const [answer, ...lines] = await Promise.all(queries.map((each) => overRange(each, range, step, signal)));
  const cells = (answer.series[0]?.samples ?? []).flatMap(({ time, buckets = [] }) =>
    buckets.map(([lower, upper, count]) => ({ from: time - step, to: time, lower, upper, count })),
  );
  return {
    ...answer,
    series: lines.flatMap(({ series }, place) => series.map((line) => ({ ...line, name: `p${PERCENTILES[place]}` }))),
    cells: cells.filter(({ count }) => count > 0 && Number.isFinite(count)),
    caption: `${answer.caption} · all series added up`,
  };
}

/** @type {(query: string, range: Range, step: number, signal: AbortSignal) => Promise<Answer>} */
async function overRange(query, { from, to }, step, signal) {
  // Long steps fall on round times, at which rollups are exact. Short ones end at `to`, and so show the newest sample.
  const end = step >= MINUTE ? Math.floor(to / step) * step : to;
  const start = end - Math.floor((end - from) / step) * step;
  const parameters = { query, start: start / SECOND, end: end / SECOND, step: `${step}ms` };
  const answer = await ask("query_range", parameters, MAX_CURVES, signal);
  const caption = `${period(start, end)} · ${duration(step)} steps`;
  const mayMissSamples = answer.series.length === 0 && step > LOOKBACK;
  return { ...answer, range: { from, to }, step, caption, advice: mayMissSamples ? BETWEEN_STEPS : answer.advice };
}

/** @type {(query: string, range: Range, limit: number, signal: AbortSignal) => Promise<Answer>} */
async function atEnd(query, range, limit, signal) {
  const answer = await ask("query", { query, time: range.to / SECOND }, limit, signal);
  return { ...answer, range, caption: `At ${zonedInstant(range.to)}` };
}

/**
 * @param {string} route
 * @param {import("./api.js").Parameters} parameters
 * @param {number} limit
 * @param {AbortSignal} signal
 */
async function ask(route, parameters, limit, signal) {
  /** @type {import("./api.js").Reply<Rows | Single>} */
  const reply = await prometheus(route, { ...parameters, limit }, signal);
  const series = toSeries(reply.data);
  return {
    series,
    isInstant: reply.data.resultType !== "matrix",
    advice: advice(series.length, isTruncated(reply)),
    warnings: (reply.warnings ?? []).filter((sentence) => sentence !== TRUNCATED),
    infos: reply.infos ?? [],
    download: { format: "JSON", address: address(`api/v1/${route}`, parameters), file: "query.json" },
  };
}

/** @type {(data: Rows | Single) => import("./answer.js").Series[]} */
function toSeries(data) {
  switch (data.resultType) {
    case "scalar":
      return [{ name: "scalar", samples: [toSample(data.result)] }];
    case "string":
      return [{ name: "string", samples: [{ ...toSample(data.result), value: Number.NaN }] }];
    default:
      return data.result.map((row) => {
        const floats = (row.value ? [row.value] : (row.values ?? [])).map(toSample);
        const histograms = (row.histogram ? [row.histogram] : (row.histograms ?? [])).map(toHistogramSample);
        return { name: writeSeries(row.metric), samples: [...floats, ...histograms].sort((a, b) => a.time - b.time) };
      });
  }
}

/** @type {(pair: Pair) => import("./answer.js").Sample} */
const toSample = ([seconds, text]) => ({ time: Math.round(seconds * SECOND), value: Number(text), text });

/** @type {(pair: HistogramPair) => import("./answer.js").Sample} */
function toHistogramSample([seconds, { count, sum, buckets = [] }]) {
  /** @param {string} text */
  const bound = (text) => Number(text.replace("Inf", "Infinity"));
  return {
    ...toSample([seconds, histogram(count, sum)]),
    buckets: buckets.map(([, lower, upper, count]) => [bound(lower), bound(upper), Number(count)]),
  };
}

/** @type {(count: number, hasMore: boolean) => string} */
function advice(count, hasMore) {
  if (count === 0) return "The result is empty. Check the names, or try another range.";
  return hasMore ? `These are the first ${count} series. Add a matcher, or aggregate, to see others.` : "";
}
