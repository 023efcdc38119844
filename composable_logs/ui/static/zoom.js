// The part of a chart that is in view: `x` in steps or seconds, and `y` in the metric's own values.

import { changeEntry, view } from "view";

/** How far each key moves the middle, in widths, and by what it multiplies the width. */
const KEYS = {
  "+": [0, 0.5],
  "=": [0, 0.5],
  "-": [0, 2],
  ArrowLeft: [-0.25, 1],
  ArrowRight: [0.25, 1],
};

const isRange = (range) =>
  Array.isArray(range) && range.length === 2 && range.every(Number.isFinite) && range[0] < range[1];

/** With few enough digits for an address, and enough to keep the ends apart. */
function short([low, high]) {
  const size = Math.max(Math.abs(low), Math.abs(high)) / (high - low);
  const digits = Math.min(17, 4 + Math.max(0, Math.ceil(Math.log10(size))));
  return [low, high].map((end) => Number(end.toPrecision(digits)));
}

export function zoomOf(id) {
  const { x, y } = view.zoom[id] ?? {};
  return { x: isRange(x) ? x : undefined, y: isRange(y) ? y : undefined };
}

export const resetZoom = (id) => changeEntry("zoom", id, undefined);

/** After a drag. Plotly gives a log axis's range in powers of ten. */
export function zoomByMouse(id, event, layout, unit) {
  const dragged = (axis, value) =>
    Object.keys(event).some((key) => key.startsWith(`${axis}.range`)) &&
    short(layout[axis].range.map(value));
  const x = dragged("xaxis", (end) => end * unit);
  const y = dragged("yaxis", (end) => (layout.yaxis.type === "log" ? 10 ** end : end));
  if (x || y) changeEntry("zoom", id, { x: x || zoomOf(id).x, y: y || zoomOf(id).y });
}

export function zoomByKey(id, event, layout, unit) {
  if (event.ctrlKey || event.metaKey || event.altKey || !layout) return;
  if (event.key === "0" || event.key === "Escape") resetZoom(id);
  if (!(event.key in KEYS)) return;
  event.preventDefault();
  const [shift, factor] = KEYS[event.key];
  const [low, high] = zoomOf(id).x ?? layout.xaxis.range.map((end) => end * unit);
  const [middle, half] = [(low + high) / 2 + shift * (high - low), (factor * (high - low)) / 2];
  changeEntry("zoom", id, { x: short([middle - half, middle + half]) });
}
