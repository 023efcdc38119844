// Which style and label each run has, for the table and for every chart.

import { button, el, redraw } from "dom";
import { count } from "format";
import { swatch } from "parts";
import { selectAll, selectOnly } from "selection";
import { STYLES, theme } from "theme";
import { view } from "view";

/** Up to so many single runs have a style each. More of them take that of their group. */
const MOST_SINGLES = 7;

export const alone = (names) => names.map((name) => ({ label: name, runs: [name] }));

export function legendOf(groups, properties) {
  const each = (value) =>
    new Map(groups.flatMap((group, place) => group.runs.map((run) => [run, value(group, place)])));
  return {
    groups,
    places: each((_, place) => place),
    labels: each((group) => group.label),
    stamp: JSON.stringify(groups),
    isCurrent: true,
    ...properties,
  };
}

export function sweepLegend(query) {
  const groups = query.answer?.groups ?? [];
  const names = groups.flatMap((group) => group.runs);
  const isSingly = view.each && names.length <= MOST_SINGLES;
  const isCurrent = Boolean(query.answer) && query.isCurrent;
  return legendOf(isSingly ? alone(names) : groups, { isCurrent, opensRuns: true });
}

export function showLegend(node, { groups, stamp }) {
  const entry = ({ label, runs }, place) =>
    button(
      [swatch(place), label, runs.length > 1 && el("span.quiet", {}, `n=${runs.length}`)],
      () => (groups.length === 1 ? selectAll() : selectOnly(runs)),
      { className: "plain", title: groups.length === 1 ? "Draw all runs" : "Draw only these runs" },
    );
  const isCrowded = groups.length > STYLES;
  const advice = `${count(groups.length)} settings share ${STYLES} styles. Point at a curve to see \
its name, or group by a param.`;
  redraw(node, [stamp, theme()], () =>
    isCrowded ? el("span.quiet", {}, advice) : groups.map(entry),
  );
}
