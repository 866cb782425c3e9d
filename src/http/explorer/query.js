// The main view. It shows the answer to the address's `query` if there is one, and else the points of its `metric`.

import { asSelector, chooseField, showControls } from "./browse.js";
import { part, refill } from "./dom.js";
import { Editor } from "./editor.js";
import { withEvents } from "./events.js";
import { MINUTE, SECOND } from "./format.js";
import { listMetrics } from "./metrics.js";
import { asHeatmap, evaluate, heatmapStep } from "./promql.js";
import { showRanges, zoomTo } from "./ranges.js";
import { Result } from "./result.js";
import { choice, link, navigate, range, read } from "./state.js";
import { hasGaugeHistograms, hasHistograms, readStored } from "./stored.js";
import { latestOnly, messageOf, showError } from "./tasks.js";

/** @typedef {import("./state.js").State} State */

/** An increase needs two samples, and senders commonly report once a minute. */
const MIN_HISTOGRAM_RANGE = 3 * MINUTE;

const editor = new Editor((query) => navigate(link({ query, metric: "", field: "", agg: "", match: [] })));
const result = new Result(zoomTo);
/** Which series are shown. A draft in the editor outlasts any change but one of these. */
let subject = "";

/** @type {(state: State, signal: AbortSignal) => Promise<import("./answer.js").Answer>} */
async function browse(state, signal) {
  const withField = { ...state, field: await chooseField(state, signal) };
  editor.show(asSelector(withField));
  const answer = await readStored(withField, signal);
  const wantsHeatmap = state.view !== "table" && state.agg !== "raw" && hasHistograms(answer);
  return wantsHeatmap ? browseHistograms(withField, signal) : answer;
}

/**
 * Draws the observations of each step.
 * @type {(state: State, signal: AbortSignal) => Promise<import("./answer.js").Answer>}
 */
async function browseHistograms(state, signal) {
  const shown = range(state);
  const isGauge = await hasGaugeHistograms(state, signal);
  const seconds = Math.ceil(Math.max(heatmapStep(shown), MIN_HISTOGRAM_RANGE) / SECOND);
  const query = `${isGauge ? "sum_over_time" : "increase"}(${asSelector(state)}[${seconds}s])`;
  editor.show(query);
  return asHeatmap(query, shown, signal);
}

const load = latestOnly(async (signal) => {
  const state = read();
  if (!state.query && !state.metric) return;
  part("result").ariaBusy = "true";
  try {
    const answer = await (state.query ? evaluate(state, signal) : browse(state, signal));
    const isTable = state.view === "table";
    result.show(isTable ? answer : await withEvents(answer, signal), isTable);
    editor.showError("");
    showError("");
  } catch (error) {
    if (signal.aborted) return;
    result.clear();
    if (state.query) editor.showError(messageOf(error));
    else showError(messageOf(error));
  }
  part("result").ariaBusy = "false";
});

/** @param {State} state */
function showEditor({ query, metric, field, match }) {
  const next = JSON.stringify([query, metric, field, match]);
  if (next === subject) return;
  subject = next;
  editor.hasDraft = false;
  editor.showError("");
  if (query) editor.show(query);
}

export function show() {
  const state = read();
  const isTable = state.view === "table";
  // An expression can be run, and its error read, even while the metrics cannot be listed.
  if (state.query) part("explorer").hidden = false;
  part("title").textContent = state.query ? "PromQL" : state.metric;
  refill("forms", [choice("Chart", { view: "" }, !isTable), choice("Table", { view: "table" }, isTable)]);
  showEditor(state);
  showRanges(state);
  showControls(state);
  load();
  listMetrics();
}

/** @param {boolean} isDue Whether the answer is old enough to be read again. */
export async function refresh(isDue) {
  if (part("explorer").hidden) {
    showError("");
    await listMetrics();
    if (!part("explorer").hidden) load();
    return;
  }
  const isLoading = part("result").ariaBusy === "true";
  const isBeingRead = part("answer").matches(":hover, :has(:focus-visible)");
  if (isDue && !read().to && !isLoading && !isBeingRead) await load();
}
