// Reads one field of a stored metric. Unlike PromQL, this gives strings too.

import { MAX_CURVES, MAX_STEPS } from "./answer.js";
import { address, query } from "./api.js";
import { DAY, duration, exact, HOUR, labels, period } from "./format.js";
import { range } from "./state.js";

const MAX_RAW_POINTS = 20000;

/** @type {(state: import("./state.js").State, signal: AbortSignal) => Promise<import("./answer.js").Answer>} */
export async function readStored(state, signal) {
  const { metric, field, match, agg } = state;
  const isRaw = agg === "raw";
  const { from, to } = range(state);
  // A long range starts on the hour, so that it cuts none of the rollups that are left of its oldest points.
  const start = !isRaw && to - from > 8 * DAY ? Math.floor(from / HOUR) * HOUR : from;
  const times = { from: start === from ? state.from : new Date(start).toISOString(), to: state.to };
  const windows = isRaw ? { agg: "", max_points: "" } : { agg: agg || "avg", max_points: MAX_STEPS };
  const parameters = { metric, field, match, ...times, ...windows };
  const page = await query({ ...parameters, limit: isRaw ? MAX_RAW_POINTS : MAX_CURVES * MAX_STEPS }, signal);
  const detail = page.step ? `${duration(page.step)} windows` : "raw points";
  return {
    series: page.series.map((series) => toSeries(series, field)),
    range: { from: start, to },
    caption: `${period(start, to)} · ${detail}`,
    advice: advice(page, isRaw),
    warnings: page.warnings ?? [],
    infos: [],
    download: { format: "CSV", address: address("v1/query", { ...parameters, format: "csv" }), file: `${metric}.csv` },
  };
}

/**
 * Whether an answer of `readStored` has met histograms, be they among its values or left out.
 * @param {import("./answer.js").Answer} answer
 */
export const hasHistograms = ({ series, warnings }) =>
  warnings.some((sentence) => sentence.includes("has histograms")) ||
  series.some(({ samples }) => samples.some((sample) => sample.buckets));

/**
 * Whether the field's histograms each hold only their own observations, as OpenTelemetry's deltas do.
 * @type {(state: import("./state.js").State, signal: AbortSignal) => Promise<boolean>}
 */
export async function hasGaugeHistograms({ metric, field, match, from, to }, signal) {
  const { series } = await query(
    { metric, field, match, from, to, agg: "last", max_points: MAX_STEPS, limit: 1 },
    signal,
  );
  const value = series[0]?.points[0].fields[field];
  return typeof value === "object" && "histogram" in value && value.histogram.hint === "gauge";
}

/** @type {(series: import("./api.js").SeriesPoints, field: string) => import("./answer.js").Series} */
function toSeries(series, field) {
  const samples = series.points.map(({ timestamp: time, fields: { [field]: value } }) => {
    const isNumeric = typeof value === "number" || typeof value === "boolean";
    const buckets = typeof value === "object" && "histogram" in value ? [] : undefined;
    return { time, value: isNumeric ? Number(value) : Number.NaN, text: exact(value), buckets };
  });
  return { name: labels(series.labels) || series.metric, samples };
}

/** @type {(page: import("./api.js").Page, isRaw: boolean) => string} */
function advice({ series, next }, isRaw) {
  if (series.length === 0 && isRaw) return "No points in this range. Try a longer one.";
  if (series.length === 0) return "No numbers in this range. Try a longer one, or raw points for text.";
  if (!next) return "";
  if (isRaw) return `Only the first ${MAX_RAW_POINTS} points were read. Shorten the range to see others.`;
  return "There are more series. Add a filter to see others.";
}
