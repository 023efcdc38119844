// A card for an image, clip, table, histogram or text, with a slider for its step.

import { Canvas } from "canvas";
import { arrange, el } from "dom";
import { count, exact, measured } from "format";
import { code, enlarger, showNotes, table } from "parts";
import { Query } from "query";
import { styleAt, theme } from "theme";
import { changeEntry, view } from "view";

function tableOf({ columns, rows, count: all }) {
  const cut = `The first ${count(rows.length)} of ${count(all)} rows.`;
  const show = (cell) => (Number.isInteger(cell) ? exact(cell) : measured(cell));
  return [table(columns, rows, show), rows.length < all && el("p.quiet", {}, cut)];
}

function bars({ edges, counts }) {
  const width = counts.map((_, bin) => edges[bin + 1] - edges[bin] || 1);
  return {
    type: "bar",
    x: counts.map((_, bin) => (edges[bin] + edges[bin + 1]) / 2),
    y: counts,
    width,
    marker: { color: styleAt(0).color },
    describe: (bin) => [
      count(counts[bin]),
      `${measured(edges[bin])} to ${measured(edges[bin + 1])}`,
    ],
  };
}

/** The card of one name. It follows the newest value until its slider is moved back. */
export class Medium {
  #name;
  #canvas = new Canvas();
  #content = el("div.medium");
  #notes = el("div.notes");
  #step = el("span.quiet");
  #slider = el("input", { type: "range", min: 0, step: 1 });
  #shown = {};
  #theme = theme();
  #query = new Query(
    "medium",
    (answer) => this.#take(answer),
    () => ({ known: this.#shown.stamp }),
  );

  constructor(name) {
    this.#name = name;
    this.#slider.ariaLabel = `Step of ${name}`;
    this.#slider.oninput = () => {
      const { value, max } = this.#slider;
      changeEntry("at", name, value === max ? undefined : Number(value));
    };
    const top = el("header", {}, el("h3", {}, name), this.#step, enlarger(`medium ${name}`));
    const parts = [top, this.#content, this.#slider, this.#notes];
    this.node = el("figure.card", { "data-medium": name }, parts);
  }

  update({ run, stamp }) {
    this.node.classList.toggle("wide", view.wide === `medium ${this.#name}`);
    const index = view.at[this.#name];
    this.#query.want(
      { run, name: this.#name, index: Number.isInteger(index) ? index : null },
      stamp,
    );
    if (this.#theme !== theme() && this.#shown.content?.kind === "histogram") this.#show();
  }

  close() {
    this.#canvas.close();
  }

  #take(answer) {
    showNotes(this.#notes, [answer]);
    if (answer.error) return;
    this.#step.textContent = `${answer.axis} ${count(answer.step)} · ${count(answer.index + 1)} of ${count(answer.count)}`;
    Object.assign(this.#slider, { max: answer.count - 1, hidden: answer.count < 2 });
    this.#slider.ariaValueText = this.#step.textContent;
    this.#slider.value = view.at[this.#name] ?? answer.index;
    if (answer.stamp === this.#shown.stamp) return;
    this.#shown = answer;
    this.#show();
  }

  #show() {
    const { content } = this.#shown;
    const picture = () => el("img", { src: content.url, alt: this.#name });
    const kinds = {
      image: picture,
      video: picture,
      audio: () => el("audio", { src: content.url, controls: true }),
      text: () => code(content.text),
      table: () => tableOf(content),
      histogram: () => this.#canvas.node,
    };
    arrange(this.#content, kinds[content.kind]());
    this.#theme = theme();
    const fixed = { fixedrange: true };
    if (content.kind === "histogram") {
      this.#canvas.draw([bars(content)], {
        xaxis: { ...fixed, exponentformat: "e" },
        yaxis: fixed,
      });
    }
  }
}
