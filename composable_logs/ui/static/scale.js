// The vertical axis of a chart: linear or logarithmic, and its range.

import { column } from "traces";
import { view } from "view";

const TRIMMED_SHARE = 0.05;
const WIDEST_BAND = 4;

const finiteValues = (trace) => column(trace, 1).filter(Number.isFinite);

/** The one tick box is for all charts, so a chart stays linear if a whole curve would vanish. */
function logFor(lines) {
  if (!view.log) return { isLog: false };
  if (lines.some((line) => line.length && line.every((value) => value <= 0))) {
    return { isLog: false, remark: "not on a log axis, as a curve has no value above 0" };
  }
  const hides = lines.some((line) => line.some((value) => value <= 0));
  return { isLog: true, remark: hides && "values of 0 or less are not shown" };
}

function trimmed(values, isLog) {
  const sorted = Float64Array.from(isLog ? values.map(Math.log10) : values).sort();
  const cut = Math.floor(sorted.length * TRIMMED_SHARE);
  const [low, high] = [sorted[cut], sorted.at(-1 - cut)];
  const ends = [low - (high - low) / 4, high + (high - low) / 4];
  const hasOutliers = low < high && (sorted[0] < ends[0] || sorted.at(-1) > ends[1]);
  return hasOutliers ? ends.map((end) => (isLog ? 10 ** end : end)) : undefined;
}

/** The 95% interval of two seeds can be so wide that it presses all curves flat. */
function insideBands(traces, values) {
  const ends = (all) =>
    all.reduce(([a, b], v) => [Math.min(a, v), Math.max(b, v)], [Infinity, -Infinity]);
  const banded = traces.filter(({ width, points }) => width === 4 && points.length > width);
  const edges = banded.flatMap((trace) => [...column(trace, 2), ...column(trace, 3)]);
  const [[low, high], [least, most]] = [ends(values), ends(edges.filter(Number.isFinite))];
  const span = high - low;
  const isPressed = span > 0 && most - least > WIDEST_BAND * span;
  return isPressed ? [low - span / 2, high + span / 2] : undefined;
}

/** Gives `isLog`, a `range` unless all is in view, and `remarks` on what is not shown. */
export function scaleFor(traces, zoom) {
  const lines = traces.map(finiteValues);
  const { isLog, remark } = logFor(lines);
  const zoomed = isLog && zoom?.[0] <= 0 ? undefined : zoom;
  const values = lines.flat().filter((value) => !isLog || value > 0);
  const cut = view.trim && !zoomed ? trimmed(values, isLog) : undefined;
  const inside = zoomed || cut || isLog ? undefined : insideBands(traces, values);
  const [first] = values;
  const isFlat =
    first && traces.every(({ width }) => width === 2) && values.every((v) => v === first);
  const around = isFlat ? [0.9 * first, 1.1 * first].sort((a, b) => a - b) : undefined;
  return {
    isLog,
    range: zoomed ?? cut ?? inside ?? around,
    remarks: [remark, cut && "outliers are out of view", inside && "a band is cut off"],
  };
}

/** A system metric starts at 0. Its limit is drawn once it is near enough to matter. */
export function usageScale(traces, zoom, limit) {
  const most = traces.flatMap(finiteValues).reduce((a, b) => Math.max(a, b), 0);
  return { isLog: false, range: zoom, limit: most > limit / 4 && limit, remarks: [] };
}
