// The one shape in which an answer is shown, whether it is to PromQL or holds a stored metric's points.

/**
 * @typedef {object} Sample
 * @property {number} time
 * @property {number} value It is not finite if it cannot be drawn.
 * @property {string} text The exact value.
 * @property {[lower: number, upper: number, count: number][]} [buckets] If it is a histogram.
 */

/** @typedef {{name: string, samples: Sample[]}} Series */

/**
 * @typedef {object} Answer
 * @property {Series[]} series
 * @property {import("./chart.js").Range} range
 * @property {string} caption
 * @property {string} advice What to do if the answer is empty or was cut short.
 * @property {string[]} warnings
 * @property {string[]} infos
 * @property {{format: string, address: string, file: string}} download
 * @property {import("./heatmap.js").Cell[]} [cells] A heatmap, over which the series are drawn.
 * @property {import("./api.js").StoredEvent[]} [events] They are marked on the chart.
 * @property {number} [step] If set, a longer time between two samples is a gap.
 * @property {boolean} [isInstant] Whether each series has one sample, and all are of one time.
 */

export const MAX_CURVES = 20;
export const MAX_STEPS = 600;
export const MAX_ROWS = 1000;
