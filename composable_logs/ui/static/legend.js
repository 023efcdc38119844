// Which style and label each run has, for the table and for every chart.

import { button, el, redraw, remembered } from "dom";
import { conditionFor } from "filter";
import { count, exact } from "format";
import { swatch } from "parts";
import { sweep } from "sweep";
import { COLOURS, STYLES, theme } from "theme";
import { link, pageOf, view } from "view";

export const alone = (names) => names.map((name) => ({ label: name, runs: [name] }));

/** By way of grouping: the style that each run has had, and the runs that were drawn last. */
const memories = new Map();

/** A group keeps its style while others come and go, so that no colour changes its meaning. */
function styled(groups, way) {
  const memory = remembered(memories, way, () => ({ places: new Map(), drawn: new Set() }));
  const wasDrawn = (group) => group.runs.some((run) => memory.drawn.has(run));
  const [places, taken] = [new Map(), new Set()];
  for (const group of groups.toSorted((a, b) => wasDrawn(b) - wasDrawn(a))) {
    const earlier = group.runs.map((run) => memory.places.get(run));
    const place = earlier.find((place) => place !== undefined && !taken.has(place));
    if (place === undefined) continue;
    places.set(group, place);
    taken.add(place);
  }
  let free = 0;
  for (const group of groups) {
    while (taken.has(free)) free += 1;
    if (!places.has(group)) places.set(group, free++);
    for (const run of group.runs) memory.places.set(run, places.get(group));
  }
  memory.drawn = new Set(groups.flatMap((group) => group.runs));
  const styles = groups.length > STYLES ? COLOURS : STYLES; // in a crowd, dashes are only noise
  return groups.map((group) => ({ ...group, place: places.get(group) % styles }));
}

/** The only group that is selected is told from the runs that are not. */
function named({ runs, params, label }) {
  if (params?.length !== 0 || runs.length === sweep.runs.size) return label;
  const cells = (key) => [...new Set(runs.map((run) => sweep.runs.get(run)?.params.get(key)))];
  const shared = sweep.columns.filter((key) => cells(key).length === 1 && cells(key)[0] !== null);
  return shared.map((key) => `${key}=${exact(cells(key)[0])}`).join(", ") || "selected runs";
}

/** Groups with no `place` get their styles in order. */
export function legendOf(given, properties) {
  const groups = given.map((group, place) => ({
    place,
    ...group,
    label: named(group).replace(/^experiment_name=/, ""),
  }));
  const each = (key) =>
    new Map(groups.flatMap((group) => group.runs.map((run) => [run, group[key]])));
  const stamp = JSON.stringify(groups);
  return {
    groups,
    places: each("place"),
    labels: each("label"),
    stamp,
    isCurrent: true,
    ...properties,
  };
}

/** `query` is for the groups. Until it has its answer, the last legend stays. */
export function sweepLegend(query, last) {
  if (!query.answer || !query.isCurrent) return { ...(last ?? legendOf([])), isCurrent: false };
  const { groups = [], singly } = query.answer;
  const names = groups.flatMap((group) => group.runs);
  const isSingly = singly || (view.each && names.length <= COLOURS); // else, by group
  const way = JSON.stringify(isSingly || [view.by, view.over]);
  return legendOf(styled(isSingly ? alone(names) : groups, way), { opensRuns: true });
}

/** By a filter, so that the group's later runs pass too. The browser's Back undoes it. */
function focusOn({ params, runs }) {
  const filter = [view.filter, ...(params ?? []).map(conditionFor)].join(" ").trim();
  location.assign(params ? link({ filter }) : pageOf(runs[0]));
}

export function showLegend(node, { groups, stamp }) {
  const entry = (group) => {
    const { label, runs, place, params } = group;
    const size = runs.length > 1 && el("span.quiet", {}, `n=${runs.length}`);
    const title = params ? "Keep only these runs" : "Open this run";
    return button([swatch(place), label, size], () => focusOn(group), {
      className: "plain",
      title,
    });
  };
  const isCrowded = groups.length > STYLES;
  const advice = `${count(groups.length)} settings share ${COLOURS} colours. Point at a curve to see \
its name, or group by a param.`;
  redraw(node, [stamp, theme()], () =>
    isCrowded ? el("span.quiet", {}, advice) : groups.map(entry),
  );
}
