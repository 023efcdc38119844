// One chart, which keeps itself up to date while it is in sight.

import { Canvas, loadPlotly } from "canvas";
import { showCommand } from "command";
import { button, el } from "dom";
import { count, measured } from "format";
import { enlarger, showNotes } from "parts";
import { Query } from "query";
import { scaleFor, usageScale } from "scale";
import { markSeries, rules, seriesOf } from "series";
import { theme } from "theme";
import { Traces } from "traces";
import { view } from "view";
import { resetZoom, zoomByKey, zoomByMouse, zoomOf } from "zoom";

const TIME_UNITS = [
  [3600, "h"],
  [60, "min"],
  [1, "s"],
];
const HINT = "Drag to zoom, and double-click to undo it. Or press + - ← → 0.";

function axisOf(name, traces, timeName) {
  if (!timeName) return { unit: 1, name, spell: (x) => `${name} ${count(x)}` };
  const ends = traces.map(({ points, width }) => points.at(-width) ?? 0);
  const longest = ends.reduce((a, b) => Math.max(a, b), 0);
  const [unit, short] = TIME_UNITS.find(([seconds]) => longest >= 3 * seconds) ?? TIME_UNITS.at(-1);
  return { unit, name: `${timeName} (${short})`, spell: (x) => `${count(x / unit)} ${short}` };
}

/** A metric's curves if its topic is "chart", or a system metric's lines if it is "system". */
export class Chart {
  #name;
  #id;
  #isSystem;
  #traces = new Traces();
  #lines;
  #marks = new Query("marks", () => this.#draw());
  #canvas = new Canvas({
    plotly_relayout: (event) => zoomByMouse(this.#id, event, this.#layout, this.#axis.unit),
    plotly_doubleclick: () => resetZoom(this.#id),
  });
  #caption = el("figcaption", {}, "Reading…");
  #notes = el("div.notes");
  #reset = button("reset zoom", () => resetZoom(this.#id), { hidden: true });
  #sight = new IntersectionObserver((seen) => this.#see(seen.at(-1)), { rootMargin: "100px" });
  #isInSight = false;
  #subject;
  #axis = { unit: 1 };
  #inView = {};
  #timeName = "";
  #drawnFor = "";

  constructor(topic, name) {
    [this.#name, this.#isSystem] = [name, topic === "system"];
    this.#id = this.#isSystem ? `system ${name}` : name;
    const known = () => ({ known: this.#traces.known });
    this.#lines = new Query(topic, (answer, question) => this.#take(answer, question), known);
    const command = () => showCommand(name, this.#subject, this.#inView);
    const tools = [
      this.#reset,
      !this.#isSystem && button("command", command, { title: "The command that draws this" }),
      enlarger(this.#id),
    ];
    const { node } = this.#canvas;
    Object.assign(node, { tabIndex: 0, role: "img", ariaLabel: `Chart of ${name}. ${HINT}` });
    node.onkeydown = (event) => zoomByKey(this.#id, event, this.#layout, this.#axis.unit);
    const top = el("header", {}, el("h3", { title: HINT }, name), tools);
    this.node = el(
      "figure.card",
      { "data-chart": this.#id },
      top,
      node,
      this.#caption,
      this.#notes,
    );
    this.#sight.observe(this.node);
  }

  get #layout() {
    return this.#canvas.plot.layout;
  }

  /** A subject has the `question` that says which runs, their `stamp` and `legend`, and perhaps
   * the run that is `marked`. */
  update(subject) {
    this.#subject = subject;
    const zoom = zoomOf(this.#id);
    this.node.classList.toggle("wide", view.wide === this.#id);
    this.#reset.hidden = !(zoom.x || zoom.y);
    if (!this.#isInSight) return;
    const { question, stamp, marked } = subject;
    const { statistic, band, smooth, x } = view;
    const own = { metric: this.#name, statistic, band, smooth, x };
    const asked = this.#isSystem ? { name: this.#name } : own;
    this.#lines.want({ ...question, ...asked, window: zoom.x }, stamp);
    if (marked) this.#marks.want({ run: marked, metric: this.#name, x }, stamp);
    loadPlotly();
    this.#draw();
  }

  close() {
    this.#sight.disconnect();
    this.#canvas.close();
  }

  #see({ isIntersecting }) {
    this.#isInSight = isIntersecting;
    this.update(this.#subject);
  }

  #take(answer, question) {
    this.#traces.take(answer.traces ?? []);
    this.#timeName = this.#isSystem
      ? "time since the run began"
      : question.x === "time" && "training time";
    showNotes(this.#notes, [answer], { atMost: 0 });
    return this.#draw();
  }

  async #draw() {
    const { legend } = this.#subject;
    const isReady = () => Boolean(this.#lines.answer && this.#lines.isCurrent && legend.isCurrent);
    if (!isReady()) {
      this.node.ariaBusy = true;
      return;
    }
    const [marks, zoom] = [this.#marks.answer?.marks ?? [], zoomOf(this.#id)];
    const looks = [view.log, view.trim, theme(), legend.stamp];
    const facts = JSON.stringify([this.#traces.known, marks, zoom, looks]);
    if (facts !== this.#drawnFor) {
      this.#drawnFor = facts;
      await this.#paint(this.#traces.all, marks, zoom);
    }
    this.node.ariaBusy = !isReady();
  }

  #paint(traces, marks, zoom) {
    const { axis: name, limit } = this.#lines.answer;
    const axis = axisOf(name, traces, this.#timeName);
    const scale = this.#isSystem ? usageScale(traces, zoom.y, limit) : scaleFor(traces, zoom.y);
    const legend = this.#isSystem ? rankLegend(traces) : this.#subject.legend;
    [this.#axis, this.#inView] = [axis, { x: zoom.x, y: scale.range, isLog: scale.isLog }];
    const ranks = this.#isSystem && traces.length > 1 && "a line for each rank";
    const caption = [
      axis.name,
      ranks,
      ...scale.remarks,
      limit && `the limit is ${measured(limit)}`,
    ];
    this.#caption.textContent = traces.length ? caption.filter(Boolean).join(" · ") : "No points";
    this.#canvas.node.style.visibility = traces.length || zoom.x ? "" : "hidden";
    const range = (ends, place) => (ends ? { range: ends.map(place) } : { autorange: true });
    const series = [...seriesOf(traces, legend, axis, scale.isLog), ...markSeries(marks, axis)];
    return this.#canvas.draw(series, {
      xaxis: { type: "linear", ...range(zoom.x, (end) => end / axis.unit) },
      yaxis: {
        type: scale.isLog ? "log" : "linear",
        rangemode: this.#isSystem ? "tozero" : "normal",
        ...range(scale.range, (end) => (scale.isLog ? Math.log10(end) : end)),
      },
      yaxis2: { overlaying: "y", range: [0, 1], visible: false, fixedrange: true },
      shapes: rules(marks, axis, scale.limit),
    });
  }
}

const rankLegend = (traces) => ({
  places: new Map(traces.map(({ name }, place) => [name, place])),
  labels: new Map(),
});
