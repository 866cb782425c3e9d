// Events on a chart: a line at each one's time, under a flag that tells of it when it is pointed at or has the focus.

import { html, svg } from "./dom.js";
import { instant, labels } from "./format.js";

/**
 * @typedef {import("./api.js").StoredEvent} StoredEvent
 * @typedef {{x: number, events: StoredEvent[]}} Mark
 */

/**
 * What marks need of their chart.
 * @typedef {object} Plot
 * @property {(time: number) => number} x
 * @property {number} right
 * @property {number} top
 * @property {number} bottom
 * @property {(x: number, content: Node[]) => void} showTooltip
 * @property {() => void} clear
 */

/** The flags take this much room above the plot. */
export const FLAG_PIXELS = 20;
/** Events that are closer than this share a mark. */
const MIN_FLAG_WIDTH = 24;
const MAX_FLAG_WIDTH = 200;
/** A flag with less room than this before the chart's edge points to the left, if there is more room there. */
const NARROW_FLAG_WIDTH = 80;
const MAX_DESCRIBED_EVENTS = 5;
const MAX_DESCRIBED_CHARACTERS = 500;

/**
 * `events` are in the order of time.
 * @type {(events: StoredEvent[], plot: Plot) => {lines: SVGElement[], flags: HTMLElement[]}}
 */
export function drawMarks(events, plot) {
  const marks = group(events, plot);
  const lines = marks.map(({ x }) => svg("line", { class: "event-line", x1: x, x2: x, y1: plot.top, y2: plot.bottom }));
  const flags = marks.map((mark) => flag(mark, plot));
  place(flags, marks, plot.right);
  return { lines, flags };
}

/** @type {(events: StoredEvent[], plot: Plot) => Mark[]} */
function group(events, plot) {
  /** @type {Mark[]} */
  const marks = [];
  for (const event of events) {
    const x = plot.x(event.timestamp);
    const last = marks.at(-1);
    if (last && x - last.x < MIN_FLAG_WIDTH) last.events.push(event);
    else marks.push({ x, events: [event] });
  }
  return marks;
}

/** @type {(mark: Mark, plot: Plot) => HTMLElement} */
function flag({ x, events }, plot) {
  const [first] = events;
  const text = events.length === 1 ? shorten(first.text) : `${events.length} events: ${shorten(first.text)}`;
  const name = `${text}, at ${instant(first.timestamp)}`;
  const button = html("button", { type: "button", class: "event-flag", "aria-label": name }, text);
  button.onpointerenter = button.onfocus = () => plot.showTooltip(x, describe(events));
  button.onpointerleave = (event) => event.pointerType === "touch" || plot.clear();
  button.onblur = () => plot.clear();
  return button;
}

/**
 * Gives each flag the room up to the next one.
 * @type {(flags: HTMLElement[], marks: Mark[], right: number) => void}
 */
function place(flags, marks, right) {
  let takenUpTo = 0;
  marks.forEach(({ x }, index) => {
    const { style, classList } = flags[index];
    const roomAfter = (marks[index + 1]?.x ?? right) - x - 2;
    const roomBefore = x - takenUpTo - 2;
    const pointsLeft = right - x < NARROW_FLAG_WIDTH && roomBefore > roomAfter;
    const width = Math.min(pointsLeft ? roomBefore : roomAfter, MAX_FLAG_WIDTH);
    classList.toggle("leftward", pointsLeft);
    style.left = `${x}px`;
    style.maxWidth = `${width}px`;
    takenUpTo = pointsLeft ? x : x + width;
  });
}

/** @param {StoredEvent[]} events */
function describe(events) {
  const paragraphs = events.slice(0, MAX_DESCRIBED_EVENTS).map((event) => {
    const details = [instant(event.timestamp), event.kind, labels(event.labels)].filter((detail) => detail !== "");
    return html("p", {}, html("small", {}, shorten(details.join(" · "))), shorten(event.text));
  });
  const others = events.length - paragraphs.length;
  return others > 0 ? [...paragraphs, html("p", {}, `And ${others} more. Zoom in to see them.`)] : paragraphs;
}

/** @param {string} text */
function shorten(text) {
  const characters = [...text];
  return characters.length > MAX_DESCRIBED_CHARACTERS
    ? `${characters.slice(0, MAX_DESCRIBED_CHARACTERS).join("")}…`
    : text;
}
