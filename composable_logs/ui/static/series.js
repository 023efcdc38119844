// Turning a chart's traces and marks into what Plotly draws.

import { remembered } from "dom";
import { counted, measured } from "format";
import { ink, STYLES, styleAt } from "theme";
import { column } from "traces";
import { pageOf } from "view";

const MARKS = {
  checkpoint: { symbol: "triangle-up", text: "Checkpoint of epoch" },
  resume: { symbol: "diamond", text: "Resumed from epoch" },
  fork: { symbol: "star", text: "Forked at epoch" },
};

const THIN = ["head", "tail", "whisker"];

/** All the lines of one style as one series with gaps, since Plotly's cost is per series. */
class Bundle {
  x = [];
  y = [];
  #owners = [];

  add(trace, x, y, firstRow = 0) {
    this.#owners.push({ trace, start: this.x.length, firstRow });
    for (let row = 0; row < x.length; row++) {
      this.x.push(x[row]);
      this.y.push(y[row]);
    }
    this.x.push(null);
    this.y.push(null);
  }

  /** The trace that a point belongs to, and that point's numbers. */
  at(index) {
    const { trace, start, firstRow } = this.#owners.findLast((owner) => owner.start <= index);
    const from = (firstRow + index - start) * trace.width;
    return [trace, trace.points.subarray(from, from + trace.width)];
  }
}

/** The outline of a band. On a log axis it ends at `floor`, where its low end is not above 0. */
function outline(trace, x, floor) {
  const [low, high] = [column(trace, 2), column(trace, 3)];
  const rows = [...x.keys()].filter((row) => Number.isFinite(low[row] + high[row]));
  const back = rows.toReversed();
  const y = [...rows.map((row) => high[row]), ...back.map((row) => low[row])];
  return [[...rows, ...back].map((row) => x[row]), y.map((value) => Math.max(value, floor))];
}

function leastAboveZero(traces) {
  let least = Infinity;
  for (const { points, width } of traces) {
    for (let place = 0; place < points.length; place++) {
      if (place % width && points[place] > 0) least = Math.min(least, points[place]);
    }
  }
  return least;
}

function looksOf(kind, place, isCrowded) {
  const { color, dash } = styleAt(place);
  if (kind === "band") {
    return { mode: "none", fill: "toself", fillcolor: `${color}${isCrowded ? "10" : "2b"}` };
  }
  if (kind === "dot") return { mode: "markers", marker: { color, size: 5 } };
  if (kind === "break") return { mode: "markers", marker: { color, size: 9, symbol: "x" } };
  const isFaint = THIN.includes(kind) || isCrowded;
  const line = { color, dash, width: isFaint ? 1 : 1.7 };
  return { mode: "lines", line, opacity: isFaint ? 0.6 : 1 };
}

function hovering(kind, bundle, legend, axis) {
  return {
    describe(index) {
      const [{ role, name, count: runs }, [x, y, low, high]] = bundle.at(index);
      const band = Number.isFinite(low + high) ? `  (${measured(low)} to ${measured(high)})` : "";
      const label = legend.labels.get(name);
      return [
        role === "mean" ? `${label}, ${counted(runs, "run")}` : name,
        role !== "mean" && label !== name && label,
        `${measured(y)}${band}`,
        `at ${axis.spell(x)}`,
        kind === "break" && "NaN or infinite after this",
      ];
    },
    open(index) {
      const [{ role, name }] = bundle.at(index);
      if (legend.opensRuns && role !== "mean") location.hash = pageOf(name);
    },
  };
}

/** `legend` has the `places` of styles and the `labels`, by run name. `axis.unit` divides x. */
export function seriesOf(traces, legend, axis, isLog) {
  const bundles = new Map();
  const floor = isLog ? leastAboveZero(traces) : -Infinity;
  const isShown = (value) => Number.isFinite(value) && value >= floor;
  for (const trace of traces) {
    const place = legend.places.get(trace.name) ?? 0;
    const bundle = (kind) =>
      remembered(bundles, `${kind} ${place}`, () => [kind, place, new Bundle()])[2];
    const [x, y] = [column(trace, 0).map((value) => value / axis.unit), column(trace, 1)];
    if (trace.width === 4) bundle("band").add(trace, ...outline(trace, x, floor));
    bundle(trace.role).add(trace, x, y);
    for (const [row, value] of y.entries()) {
      const isAlone = isShown(value) && !isShown(y[row - 1]) && !isShown(y[row + 1]);
      if (isAlone) bundle("dot").add(trace, [x[row]], [value], row);
      const breaks = row + 1 < y.length && !Number.isFinite(y[row + 1]) && trace.role !== "rank";
      if (breaks && isShown(value)) bundle("break").add(trace, [x[row]], [value], row);
    }
    if (trace.width === 4 && x.length === 1)
      bundle("whisker").add(trace, ...outline(trace, x, floor));
  }
  const isCrowded = traces.filter(({ role }) => !THIN.includes(role)).length > STYLES;
  return [...bundles.values()]
    .sort(([a], [b]) => (b === "band") - (a === "band"))
    .map(([kind, place, bundle]) => ({
      name: kind,
      x: bundle.x,
      y: bundle.y,
      ...looksOf(kind, place, isCrowded),
      ...(kind === "band" || kind === "whisker" ? {} : hovering(kind, bundle, legend, axis)),
    }));
}

/** Symbols along the bottom, on the second y axis, which runs from 0 to 1. */
export function markSeries(marks, axis) {
  return Object.entries(MARKS).flatMap(([kind, { symbol, text }]) => {
    const own = marks.filter((mark) => mark.kind === kind);
    const isSaved = kind === "checkpoint";
    const series = {
      name: kind,
      mode: "markers",
      yaxis: "y2",
      x: own.map((mark) => mark.place / axis.unit),
      y: own.map(() => (isSaved ? 0.015 : 0.97)),
      marker: { symbol, size: isSaved ? 7 : 9, color: isSaved ? ink().text : ink().series[1] },
      describe: (index) => [`${text} ${own[index].epoch}`],
    };
    return own.length ? [series] : [];
  });
}

/** Upright lines at resumes and forks, and a level one at a limit. */
export function rules(marks, axis, limit) {
  const line = { color: ink().series[1], width: 1, dash: "dot" };
  const upright = ({ place }) => {
    const x = place / axis.unit;
    return { type: "line", line, x0: x, x1: x, yref: "paper", y0: 0, y1: 1 };
  };
  const level = { type: "line", line, xref: "paper", x0: 0, x1: 1, y0: limit, y1: limit };
  const resumes = marks.filter((mark) => mark.kind !== "checkpoint");
  return [...resumes.map(upright), ...(limit ? [level] : [])];
}
