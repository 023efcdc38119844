// The vertical axis of a chart: linear or logarithmic, and its range.

import { column } from "traces";
import { view } from "view";

const TRIMMED_SHARE = 0.05;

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

/** Gives `isLog`, a `range` unless all is in view, and `remarks` on what is not shown. */
export function scaleFor(traces, zoom) {
  const lines = traces.map(finiteValues);
  const { isLog, remark } = logFor(lines);
  const zoomed = isLog && zoom?.[0] <= 0 ? undefined : zoom;
  const values = lines.flat().filter((value) => !isLog || value > 0);
  const cut = view.trim && !zoomed ? trimmed(values, isLog) : undefined;
  const [first] = values;
  const isFlat =
    first && traces.every(({ width }) => width === 2) && values.every((v) => v === first);
  const around = isFlat ? [0.9 * first, 1.1 * first].sort((a, b) => a - b) : undefined;
  return {
    isLog,
    range: zoomed ?? cut ?? around,
    remarks: [remark, cut && "outliers are out of view"],
  };
}

/** A system metric starts at 0. Its limit is drawn once it is near enough to matter. */
export function usageScale(traces, zoom, limit) {
  const most = traces.flatMap(finiteValues).reduce((a, b) => Math.max(a, b), 0);
  return { isLog: false, range: zoom, limit: most > limit / 4 && limit, remarks: [] };
}
