// Which of the filtered runs are drawn.

import { change, view } from "view";

/** New runs are selected, unless the user began by selecting none. */
export function selected(runs) {
  const named = new Set(view.on ?? view.off);
  return runs.filter((run) => named.has(run.name) === Boolean(view.on));
}

export function toggle(name) {
  const key = view.on ? "on" : "off";
  const others = view[key].filter((other) => other !== name);
  change({ [key]: view[key].includes(name) ? others : [...others, name] });
}

export const selectOnly = (names) => change({ on: names, off: [] });

export const selectAll = () => selectOnly(null);
