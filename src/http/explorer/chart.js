// A line chart in SVG, perhaps over a heatmap, with values on hover or by the arrow keys, and zoom by dragging.

import { html, svg } from "./dom.js";
import { instant, number, whole } from "./format.js";
import { heatmapLevels, heatmapPaths } from "./heatmap.js";
import { drawMarks, FLAG_PIXELS } from "./marks.js";
import { timeTicks, valueTicks } from "./ticks.js";

/**
 * @typedef {{time: number, value: number}} Point
 * @typedef {{name: string, style: string, points: Point[], step?: number}} Curve
 * @typedef {{from: number, to: number}} Range
 */

const MARGIN = { top: 10, right: 12, bottom: 26 };
/** A point is shown if it is within this many pixels of the pointer. */
const HOVER_PIXELS = 40;
/** A drag of fewer pixels does not zoom. */
const MIN_DRAG_PIXELS = 6;

/** @param {Curve} curve */
export const title = (curve) => [
  html("span", { class: `swatch ${curve.style}` }),
  html("span", { class: "name" }, curve.name),
];

/**
 * Splits a curve where it lacks a step or, if it has no steps, was silent for much longer than is usual for it.
 * @param {Curve} curve
 */
function runs({ points, step }) {
  const gaps = points.slice(1).map((point, before) => point.time - points[before].time);
  const usual = gaps.toSorted((a, b) => a - b)[(gaps.length - 1) >> 1];
  const longestJoined = step ?? 5 * Math.max(usual, 1);
  /** @type {Point[][]} */
  const found = [];
  points.forEach((point, place) => {
    if (place === 0 || gaps[place - 1] > longestJoined) found.push([]);
    found[found.length - 1].push(point);
  });
  return found;
}

/** @type {(points: Point[], time: number) => Point} */
const nearest = (points, time) => points.reduce((a, b) => (Math.abs(b.time - time) < Math.abs(a.time - time) ? b : a));

export class Chart {
  /**
   * Draws into `box`, in place of what it held.
   * @param {HTMLElement} box
   * @param {Curve[]} curves
   * @param {Range} range
   * @param {(range: Range) => void} zoom
   * @param {import("./heatmap.js").Cell[]} cells
   * @param {import("./api.js").StoredEvent[]} events
   */
  constructor(box, curves, range, zoom, cells, events) {
    this.box = box;
    this.curves = curves.filter((curve) => curve.points.length > 0);
    this.range = { from: range.from, to: Math.max(range.to, range.from + 1) };
    const values = this.curves.flatMap((curve) => curve.points.map((point) => point.value)).sort((a, b) => a - b);
    this.top = MARGIN.top + (events.length > 0 ? FLAG_PIXELS : 0);
    this.bottom = box.clientHeight - MARGIN.bottom;
    const levelCount = Math.max(this.bottom / 55, 2);
    const ofHeatmap = cells.length > 0 ? heatmapLevels(cells, levelCount) : undefined;
    this.levels = ofHeatmap?.levels ?? valueTicks(values[0] ?? 0, values.at(-1) ?? 1, levelCount);
    this.isLogarithmic = ofHeatmap?.isLogarithmic ?? false;
    this.left = 14 + 7.5 * Math.max(...this.levels.map((level) => level.text.length));
    this.right = box.clientWidth - MARGIN.right;
    this.overlay = svg("g");
    this.tooltip = html("div", { class: "tooltip", role: "tooltip", hidden: true });

    const lines = this.curves.flatMap((curve) => this.lines(curve));
    const heat = ofHeatmap ? heatmapPaths(cells, this) : [];
    const marks = drawMarks(events, this);
    const layers = [...this.axes(), ...heat, ...marks.lines, ...lines, this.overlay];
    const picture = svg("svg", { role: "img", "aria-label": "Chart" }, ...layers);
    this.listen(picture, zoom);
    this.listenToKeys();
    box.replaceChildren(picture, ...marks.flags, this.tooltip);
  }

  /**
   * A window is stamped with its start, which can be before the range's.
   * @param {number} time
   */
  x(time) {
    const { from, to } = this.range;
    return this.left + Math.max((time - from) / (to - from), 0) * (this.right - this.left);
  }

  /**
   * A value beyond the axis is drawn at its end.
   * @param {number} value
   */
  y(value) {
    const [lowest, highest] = [this.levels[0].at, this.levels[this.levels.length - 1].at];
    const within = Math.min(Math.max(value, lowest), highest);
    const [low, own, high] = [lowest, within, highest].map((at) => (this.isLogarithmic ? Math.log(at) : at / 2));
    return this.bottom - ((own - low) / (high - low)) * (this.bottom - this.top);
  }

  /** @param {number} x */
  timeAt(x) {
    return this.range.from + ((x - this.left) / (this.right - this.left)) * (this.range.to - this.range.from);
  }

  axes() {
    const { left, right, bottom } = this;
    const levels = this.levels.flatMap(({ at, text }) => [
      svg("line", { class: "gridline", x1: left, x2: right, y1: this.y(at), y2: this.y(at) }),
      svg("text", { class: "level", x: left - 8, y: this.y(at) + 4, "text-anchor": "end" }, text),
    ]);
    const ticks = timeTicks(this.range.from, this.range.to, Math.max((right - left) / 80, 2));
    const times = ticks.flatMap(({ at, text }) => {
      const x = this.x(at);
      return [
        svg("line", { class: "gridline", x1: x, x2: x, y1: this.top, y2: bottom + 4 }),
        svg("text", { class: "time", x, y: bottom + 19, "text-anchor": x > right - 20 ? "end" : "middle" }, text),
      ];
    });
    return [...levels, ...times];
  }

  /** @param {Curve} curve */
  lines(curve) {
    const { style } = curve;
    /** @param {Point[]} run */
    const path = (run) =>
      `M${run.map(({ time, value }) => `${this.x(time).toFixed(1)},${this.y(value).toFixed(1)}`)}h0`;
    const all = runs(curve);
    // A line through one point, or through a few at one place, could not be seen.
    const dots = all.filter((run) => this.x(run[run.length - 1].time) - this.x(run[0].time) < 2);
    return [
      svg("path", { class: `curve ${style}`, d: all.map(path).join("") }),
      svg("path", { class: `curve dots ${style}`, d: dots.map(path).join("") }),
    ];
  }

  /**
   * @param {SVGElement} picture
   * @param {(range: Range) => void} zoom
   */
  listen(picture, zoom) {
    /** @type {number | undefined} */
    let start;
    /** @param {PointerEvent} event */
    const place = (event) =>
      Math.min(Math.max(event.clientX - picture.getBoundingClientRect().left, this.left), this.right);
    picture.onpointerdown = (event) => {
      if (event.button !== 0) return;
      start = place(event);
      picture.setPointerCapture(event.pointerId);
      this.hover(start);
    };
    picture.onpointermove = (event) =>
      start === undefined ? this.hover(place(event)) : this.select(start, place(event));
    picture.onpointerup = (event) => {
      const [low, high] = [start ?? place(event), place(event)].sort((a, b) => a - b);
      start = undefined;
      if (high - low >= MIN_DRAG_PIXELS) zoom({ from: this.timeAt(low), to: this.timeAt(high) });
    };
    picture.onpointerleave = (event) => {
      start = undefined;
      // A finger leaves as it lifts, which is when the values can be read.
      if (event.pointerType !== "touch") this.clear();
    };
  }

  listenToKeys() {
    const all = this.curves.flatMap((curve) => curve.points.map((point) => point.time));
    const times = [...new Set(all)].sort((a, b) => a - b);
    let place = times.length;
    this.box.onkeydown = (event) => {
      const stride = event.shiftKey ? 10 : 1;
      const wanted = { ArrowLeft: place - stride, ArrowRight: place + stride, Home: 0, End: times.length }[event.key];
      if (wanted === undefined || event.altKey || event.metaKey || times.length === 0) return;
      event.preventDefault();
      place = Math.min(Math.max(wanted, 0), times.length - 1);
      this.hover(this.x(times[place]));
    };
    this.box.onblur = () => this.clear();
  }

  clear() {
    this.overlay.replaceChildren();
    this.tooltip.hidden = true;
  }

  /**
   * @param {number} start
   * @param {number} end
   */
  select(start, end) {
    const x = Math.min(start, end);
    const width = Math.abs(end - start);
    const height = this.bottom - this.top;
    this.clear();
    this.overlay.append(svg("rect", { class: "selection", x, y: this.top, width, height }));
  }

  /** @param {number} pointer */
  hover(pointer) {
    this.clear();
    const all = this.curves.map((curve) => ({ curve, ...nearest(curve.points, this.timeAt(pointer)) }));
    const near = all.filter(({ time }) => Math.abs(this.x(time) - pointer) <= HOVER_PIXELS);
    near.sort((a, b) => b.value - a.value);
    if (near.length === 0) return;
    const { time } = nearest(near, this.timeAt(pointer));
    const x = this.x(time);
    this.overlay.append(svg("line", { class: "rule", x1: x, x2: x, y1: this.top, y2: this.bottom }));
    const content = [html("time", {}, instant(time))];
    for (const { curve, time, value } of near) {
      this.overlay.append(svg("circle", { class: `marker ${curve.style}`, cx: this.x(time), cy: this.y(value), r: 4 }));
      const exact = Number.isSafeInteger(value) ? whole(value) : number(value, 6);
      content.push(html("div", {}, ...title(curve), html("b", {}, exact)));
    }
    this.showTooltip(x, content);
  }

  /**
   * @param {number} x
   * @param {Node[]} content
   */
  showTooltip(x, content) {
    this.tooltip.replaceChildren(...content);
    this.tooltip.hidden = false;
    const width = this.tooltip.offsetWidth;
    this.tooltip.style.left = `${x + 16 + width < this.box.clientWidth ? x + 16 : Math.max(x - 16 - width, 0)}px`;
  }
}
