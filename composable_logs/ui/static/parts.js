// Small pieces that several pages show.

import { button, el, redraw } from "dom";
import { counted, exact } from "format";
import { styleAt } from "theme";
import { change, pageOf, view } from "view";

export const runLink = (name, text = name) => el("a", { href: pageOf(name), title: name }, text);

export const status = (name) => el("span.status", { "data-status": name }, name);

export const tags = (names) => names.map((name) => el("span.tag", {}, name));

export const section = (title, ...content) =>
  el("section.part", {}, el("h2", {}, title), ...content);

export const code = (text) => el("pre", { tabIndex: 0 }, text);

/** The button that gives a card the whole width, and takes it away again. */
export const enlarger = (id) =>
  button("⤢", () => change({ wide: view.wide === id ? "" : id }), {
    "aria-label": `Enlarge ${id}`,
    title: "Enlarge",
  });

export function swatch(place) {
  const { color, dash } = styleAt(place);
  const node = el("span.swatch", { "data-dash": dash });
  node.style.color = color;
  return node;
}

/** A cell is an element, or a value that is shown as text. */
export function table(columns, rows, show = exact) {
  const kinds = columns.map((_, place) => rows.some((row) => typeof row[place] === "number"));
  const cell = (value, place) =>
    el(kinds[place] ? "td.number" : "td", {}, value?.nodeType ? value : show(value));
  const heading = (name, place) => el(kinds[place] ? "th.number" : "th", {}, name);
  const head = el("thead", {}, el("tr", {}, columns.map(heading)));
  const lines = rows.map((row) => el("tr", {}, row.map(cell)));
  return el("div.scrolls", { tabIndex: 0 }, el("table", {}, head, el("tbody", {}, lines)));
}

export function pairs(rows) {
  const pair = ([key, value]) => [
    el("dt", {}, key),
    el("dd", {}, value?.nodeType ? value : exact(value)),
  ];
  return el("dl", {}, rows.map(pair));
}

export function diff(text) {
  const kinds = { "+": "span.added", "-": "span.removed", "@": "span.hunk" };
  return code(text.split(/^/m).map((line) => el(kinds[line[0]] ?? "span", {}, line)));
}

export const folded = (title, ...content) =>
  el("details", {}, el("summary", {}, title), ...content);

/** Show the errors and warnings of some answers in a node. Many warnings start folded. */
export function showNotes(node, answers, { atMost = 2 } = {}) {
  const errors = [...new Set(answers.map((answer) => answer?.error).filter(Boolean))];
  const notes = [...new Set(answers.flatMap((answer) => answer?.notes ?? []))];
  redraw(node, [errors, notes], () => {
    const lines = notes.map((note) => el("p.warning", {}, note));
    return [
      errors.map((error) => el("p.error", { role: "alert" }, error)),
      notes.length > atMost ? folded(counted(notes.length, "warning"), lines) : lines,
    ];
  });
}
