// Shows an answer: as a chart with a legend, or as a table.

import { MAX_CURVES } from "./answer.js";
import { Chart, title } from "./chart.js";
import { html, part, showSentences } from "./dom.js";
import { number } from "./format.js";
import { answerAsTable } from "./table.js";

/**
 * @typedef {import("./answer.js").Answer} Answer
 * @typedef {import("./chart.js").Curve & {last: string}} Curve
 */

const COLOURS = 10;

export class Result {
  /** @type {Curve[]} */
  curves = [];
  /** @type {import("./heatmap.js").Cell[]} */
  cells = [];
  /** @type {import("./api.js").StoredEvent[]} */
  events = [];
  range = { from: 0, to: 1 };
  /** The names of the curves that were switched off in the legend. */
  off = new Set();

  /** @param {(range: import("./chart.js").Range) => void} zoom */
  constructor(zoom) {
    this.zoom = zoom;
    new ResizeObserver(() => this.draw()).observe(part("chart"));
  }

  /**
   * @param {Answer} answer
   * @param {boolean} asTable
   */
  show(answer, asTable) {
    this.clear();
    part("chart").hidden = asTable;
    part("caption").textContent = answer.caption;
    showSentences("warnings", answer.warnings);
    showSentences("infos", answer.infos);
    part("download").textContent = answer.download.format;
    part("download").setAttribute("href", answer.download.address);
    part("download").setAttribute("download", answer.download.file);
    part("download").hidden = false;
    const advice = asTable ? this.showTable(answer) : this.showChart(answer);
    part("result-note").textContent = `${advice} ${answer.advice}`.trim();
  }

  clear() {
    this.curves = [];
    for (const id of ["caption", "warnings", "infos", "result-note", "legend-rows", "table"])
      part(id).replaceChildren();
    part("legend").hidden = true;
    part("download").hidden = true;
    this.draw();
  }

  /**
   * @param {Answer} answer
   * @returns {string} What the table leaves out.
   */
  showTable(answer) {
    const { element, advice } = answerAsTable(answer);
    part("table").replaceChildren(element);
    return advice;
  }

  /**
   * @param {Answer} answer
   * @returns {string} What the chart leaves out.
   */
  showChart(answer) {
    this.range = answer.range;
    this.cells = answer.cells ?? [];
    this.events = answer.events ?? [];
    this.curves = answer.series.slice(0, MAX_CURVES).map((series, place) => toCurve(series, place, answer.step));
    part("legend").hidden = this.curves.length === 0;
    part("legend-rows").replaceChildren(...this.curves.map((curve) => this.legendRow(curve)));
    this.draw();
    if (answer.series.length > MAX_CURVES) return `These are the first ${MAX_CURVES} series.`;
    const isBlank = this.curves.length > 0 && this.curves.every((curve) => curve.points.length === 0);
    return isBlank ? "There are no numbers to draw. The table has the values." : "";
  }

  draw() {
    const box = part("chart");
    const shown = this.curves.filter((curve) => !this.off.has(curve.name));
    box.onkeydown = box.onblur = null;
    if (this.curves.length > 0 && box.clientWidth > 0)
      new Chart(box, shown, this.range, this.zoom, this.cells, this.events);
    else box.replaceChildren();
  }

  /** @param {Curve} curve */
  legendRow(curve) {
    const button = html("button", { title: curve.name, "aria-pressed": !this.off.has(curve.name) }, ...title(curve));
    button.onclick = () => {
      if (!this.off.delete(curve.name)) this.off.add(curve.name);
      button.ariaPressed = String(!this.off.has(curve.name));
      this.draw();
    };
    const values = curve.points.map((point) => point.value).sort((a, b) => a - b);
    const mean = values.length > 0 ? values.reduce((sum, value) => sum + value / values.length, 0) : undefined;
    const figures = [values[0], mean, values.at(-1)].map((value) => (value === undefined ? "–" : number(value)));
    const cells = [...figures, curve.last].map((text) => html("td", { title: text }, text));
    return html("tr", {}, html("td", {}, button), ...cells);
  }
}

/** @type {(series: import("./answer.js").Series, place: number, step?: number) => Curve} */
function toCurve({ name, samples }, place, step) {
  const points = samples.filter((sample) => Number.isFinite(sample.value));
  const style = `series-${place % COLOURS}${place < COLOURS ? "" : " dashed"}`;
  const { value, text } = samples[samples.length - 1];
  const isNumber = Number.isFinite(value) && text !== "true" && text !== "false";
  return { name, style, points, step, last: isNumber ? number(value) : text };
}
