// A result against one param, with a point for each run.

import { Canvas, literal } from "canvas";
import { el } from "dom";
import { exact, measured, order } from "format";
import { styleAt, theme } from "theme";
import { pageOf, view } from "view";

const LONGEST_LABEL = 18;
const MOST_COLUMNS = 6;

const label = (cell) => {
  const text = cell === null ? "(not set)" : exact(cell);
  return literal(text.length > LONGEST_LABEL ? `${text.slice(0, LONGEST_LABEL)}…` : text);
};

/** Many numbers lie where they belong, on a log axis if they span much. Others get a column each. */
function axisFor(cells) {
  const values = [...new Set(cells)].sort(order);
  if (values.length > MOST_COLUMNS && values.every((value) => typeof value === "number")) {
    const type = values[0] > 0 && values.at(-1) / values[0] >= 20 ? "log" : "linear";
    return [cells, { type, exponentformat: "e", minorloglabels: "complete" }];
  }
  const ticks = { tickvals: [...values.keys()], ticktext: values.map(label) };
  const spread = (place) => (((place * 0.618) % 1) - 0.5) * 0.3;
  const x = cells.map((cell, place) => values.indexOf(cell) + spread(place));
  return [x, { type: "linear", range: [-0.5, values.length - 0.5], ...ticks }];
}

/** A card that plots a result against the param with a key. */
export class Scatter {
  #canvas = new Canvas();
  #heading = el("h3");
  #key;
  #drawnFor = "";

  constructor(key) {
    this.#key = key;
    const parts = [el("header", {}, this.#heading), this.#canvas.node, el("figcaption", {}, key)];
    this.node = el("figure.card", { "data-param": key }, parts);
  }

  update({ runs, result, legend }) {
    const scored = runs.filter((run) => Number.isFinite(result.scores.get(run.name)));
    const cells = scored.map((run) => run.params.get(this.#key));
    const y = scored.map((run) => result.scores.get(run.name));
    const facts = JSON.stringify([cells, y, result.id, legend.stamp, view.log, theme()]);
    if (facts === this.#drawnFor) return;
    this.#drawnFor = facts;
    this.#heading.textContent = result.title;
    const [x, xaxis] = axisFor(cells);
    const color = scored.map((run) => styleAt(legend.places.get(run.name) ?? 0).color);
    const points = {
      mode: "markers",
      x,
      y,
      marker: { color, size: 8, opacity: 0.75 },
      describe: (at) => [scored[at].name, `${this.#key}=${exact(cells[at])}`, measured(y[at])],
      open: (at) => location.assign(pageOf(scored[at].name)),
    };
    const yaxis = {
      type: view.log && y.every((value) => value > 0) ? "log" : "linear",
      fixedrange: true,
    };
    this.#canvas.draw([points], { xaxis: { ...xaxis, fixedrange: true }, yaxis });
  }

  close() {
    this.#canvas.close();
  }
}
