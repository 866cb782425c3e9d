// Native histograms over time: a shaded cell for each bucket and step.

import { svg } from "./dom.js";
import { logTicks, valueTicks } from "./ticks.js";

/**
 * @typedef {{from: number, to: number, lower: number, upper: number, count: number}} Cell
 * @typedef {{x: (time: number) => number, y: (value: number) => number}} Axes
 */

const SHADES = 8;

/**
 * The value axis is logarithmic, as exponential buckets are, unless some bucket is below zero.
 * @type {(cells: Cell[], count: number) => {levels: import("./ticks.js").Tick[], isLogarithmic: boolean}}
 */
export function heatmapLevels(cells, count) {
  // The zero bucket may be far narrower than all the others, so it is drawn at the edge.
  const others = cells.filter(({ lower, upper }) => lower !== -upper);
  const bounds = others.flatMap(({ lower, upper }) => [lower, upper]).filter(Number.isFinite);
  bounds.sort((a, b) => a - b);
  const [low = 0, high = 1] = [bounds[0], bounds.at(-1)];
  const isLogarithmic = low > 0;
  return { levels: (isLogarithmic ? logTicks : valueTicks)(low, high, count), isLogarithmic };
}

/**
 * One path for each shade. Shades follow the square root of the count, so that a thin tail still shows.
 * @type {(cells: Cell[], axes: Axes) => SVGElement[]}
 */
export function heatmapPaths(cells, axes) {
  const most = cells.reduce((most, { count }) => Math.max(most, count), 0);
  const outlines = Array.from({ length: SHADES }, () => "");
  for (const { from, to, lower, upper, count } of cells) {
    const [left, right, top] = [axes.x(from), axes.x(to), axes.y(upper)];
    const height = Math.max(axes.y(lower) - top, 1);
    const shade = Math.max(Math.ceil(Math.sqrt(count / most) * SHADES) - 1, 0);
    outlines[shade] +=
      `M${left.toFixed(1)},${top.toFixed(1)}H${right.toFixed(1)}v${height.toFixed(1)}H${left.toFixed(1)}z`;
  }
  return outlines.map((d, shade) => svg("path", { class: "heat", d, "fill-opacity": (shade + 1) / SHADES }));
}
