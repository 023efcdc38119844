// The table of runs.

import { arrange, button, el, redraw, remembered } from "dom";
import { count, exact, measured, order } from "format";
import { runLink, status, swatch, tags } from "parts";
import { selectAll, selectOnly, toggle } from "selection";
import { sweep } from "sweep";
import { theme } from "theme";
import { change, pageOf, view } from "view";

const ROWS_AT_FIRST = 100;
const LONG_NAME = 28;

/** The length of the whole words that all names begin with, if the names are too long to show. */
function sharedStart(names) {
  if (names.length < 2 || !names.some((name) => name.length > LONG_NAME)) return 0;
  const ends = [...names[0].matchAll(/[_/](?=.)/g)].map((found) => found.index + 1);
  return (
    ends.findLast((end) => names.every((name) => name.startsWith(names[0].slice(0, end)))) ?? 0
  );
}

function progress(step, furthest, axis) {
  if (step === null) return "";
  const node = el("span.progress", { title: axis ?? "" }, count(step));
  node.style.setProperty("--share", `${(100 * step) / (furthest || 1)}%`);
  return node;
}

/** A column has an `id`, a `title`, a run's `value`, and how to `show` that. */
function columnsFor(runs, results) {
  const furthest = runs.reduce((most, run) => Math.max(most, run.step ?? 0), 0);
  const tagged = runs.some((run) => run.tags.length);
  const start = sharedStart([...sweep.runs.keys()]);
  const shortLink = (name) => runLink(name, start ? `…${name.slice(start)}` : name);
  const bar = (step, run) => progress(step, furthest, run.axis);
  return [
    { id: "name", title: "run", value: (run) => run.name, show: shortLink, also: start },
    { id: "status", title: "status", value: (run) => run.status, show: status },
    { id: "step", title: "step", value: (run) => run.step, show: bar, also: furthest },
    ...results.map(({ id, title, scores }) => {
      return { id, title, value: (run) => scores.get(run.name), show: measured, isResult: true };
    }),
    ...sweep.columns.map((key) => {
      return { id: `param:${key}`, title: key, value: (run) => run.params.get(key), show: exact };
    }),
    tagged && {
      id: "tags",
      title: "tags",
      value: (run) => run.tags.join(" ") || null,
      show: (_, run) => tags(run.tags),
    },
  ].filter(Boolean);
}

/** A run with no value comes last in both directions, and so does a result that is no number. */
function sorted(runs, column) {
  const lacks = (value) => (value ?? null) === null || (column.isResult && !Number.isFinite(value));
  return runs.toSorted((one, other) => {
    const [a, b] = [column.value(one), column.value(other)];
    if (lacks(a) || lacks(b)) return lacks(a) - lacks(b);
    return view.descending ? order(b, a) : order(a, b);
  });
}

function heading({ id, title, isResult }) {
  const direction = view.descending ? "descending" : "ascending";
  const sort = () => change({ sort: id, descending: view.sort === id && !view.descending });
  const remove = () => change({ column: view.column.filter((other) => other !== id) });
  return el(
    "th",
    view.sort === id ? { "aria-sort": direction } : {},
    button(title, sort, { name: id, className: "plain", title: `Sort by ${title}` }),
    isResult && button("×", remove, { className: "plain", "aria-label": `Remove ${title}` }),
  );
}

/** One run's row. Its cells stay in place, so that a click is not lost to an update. */
class Row {
  node = el("tr");
  #cells = new Map();
  #box;
  #swatch = el("span");
  #first;

  constructor(name) {
    this.#box = el("input", { type: "checkbox", "aria-label": `Draw ${name}` });
    this.#box.onchange = () => toggle(name);
    this.#first = el("td.pick", {}, this.#box, this.#swatch);
  }

  update(run, columns, isSelected, place) {
    this.#box.checked = isSelected;
    redraw(this.#swatch, [place, theme()], () => place !== undefined && swatch(place));
    const cells = columns.map(({ id, value, show, also }) => {
      const cell = remembered(this.#cells, id, () => el("td", { "data-column": id }));
      redraw(cell, [value(run), also], () => show(value(run), run));
      if (show === exact) cell.title = cell.textContent;
      return cell;
    });
    cells[0].firstChild.href = pageOf(run.name);
    arrange(this.node, this.#first, cells);
    return this.node;
  }
}

/** The filtered runs, to sort and select. */
export class RunTable {
  #all = el("input", { type: "checkbox", name: "all", "aria-label": "Draw all runs" });
  #head = el("tr");
  #body = el("tbody");
  #more = button("", () => this.#showMore());
  #rows = new Map();
  #limit = ROWS_AT_FIRST;
  #onChange;
  node = el(
    "div.scrolls.runs",
    {},
    el("table", { "aria-label": "Runs" }, el("thead", {}, this.#head), this.#body),
    this.#more,
  );

  constructor(onChange) {
    this.#onChange = onChange;
    this.#all.onchange = () => (this.#all.checked ? selectAll() : selectOnly([]));
  }

  /** `places` maps the names of drawn runs to the places of their styles. */
  update(runs, chosen, results, places) {
    const columns = columnsFor(runs, results);
    const drawn = new Set(chosen);
    this.#all.checked = chosen.length === runs.length;
    this.#all.indeterminate = chosen.length > 0 && !this.#all.checked;
    redraw(this.#head, [columns.map(({ id }) => id), view.sort, view.descending], () => [
      el("th.pick", {}, this.#all),
      columns.map(heading),
    ]);
    const column = columns.find(({ id }) => id === view.sort) ?? columns[0];
    const rows = sorted(runs, column)
      .slice(0, this.#limit)
      .map((run) => {
        const row = remembered(this.#rows, run.name, () => new Row(run.name));
        return row.update(run, columns, drawn.has(run), places.get(run.name));
      });
    arrange(this.#body, rows);
    this.#more.hidden = runs.length <= this.#limit;
    this.#more.textContent = `Show more of the other ${count(runs.length - this.#limit)}`;
  }

  #showMore() {
    this.#limit *= 3;
    this.#onChange();
  }
}
