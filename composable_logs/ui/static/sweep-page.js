// The sweep's page: the table of runs, and beside it their curves or their results.

import { Cards } from "cards";
import { Chart } from "chart";
import { bar, curveControls, textBox, tickBox } from "controls";
import { arrange, button, el, redraw } from "dom";
import { filtered, searched } from "filter";
import { count, counted } from "format";
import { groupingButtons, meanControls } from "grouping";
import { showLegend, sweepLegend } from "legend";
import { showNotes } from "parts";
import { Query } from "query";
import { offerResults, Results } from "results";
import { Scatter } from "scatter";
import { selected } from "selection";
import { stampOf, sweep } from "sweep";
import { RunTable } from "table";
import { change, pageOf, view } from "view";

const TABS = { curves: "Curves", params: "Result by param" };
const LIKE_A_RESULT = /(^|[/_ ])(test|eval|val|valid|validation)([/_ ]|$)/i;

const tab = ([name, text]) =>
  button(text, () => change({ tab: name }), { name, "aria-pressed": view.tab === name });

function summary(runs, chosen) {
  const names = chosen.map((run) => run.name);
  const all = sweep.runs.size;
  const share = runs.length < all ? `${count(runs.length)} of ` : "";
  const drawn = chosen.length < runs.length ? `, ${count(chosen.length)} selected` : "";
  const compare = names.length === 2 && el("a", { href: pageOf(...names) }, "Compare the two");
  return [`${share}${counted(all, "run")}${drawn} `, compare];
}

/** The page of all runs. Like every page, it has a `node`, `update()` and `close()`. */
export class SweepPage {
  #refresh = () => this.#isOpen && this.update();
  #isOpen = true;
  #lastLegend;
  #metrics = new Query("metrics", this.#refresh);
  #groups = new Query("groups", this.#refresh);
  #results = new Results(this.#refresh);
  #table = new RunTable(this.#refresh);
  #charts = new Cards((metric) => new Chart("chart", metric));
  #scatters = new Cards((key) => new Scatter(key));
  #column = el("select", { "aria-label": "Add a column" });
  #result = el("select", { "aria-label": "Result" });
  #filter = textBox("filter", "Filter runs", "Filter: lr>0.001 -debug");
  #means = meanControls();
  #bars = {
    filter: bar([this.#filter, { node: this.#column }]),
    curves: bar(curveControls()),
    params: bar([{ node: this.#result }, tickBox("log", "log")]),
    grouping: bar([groupingButtons(), ...this.#means]),
  };
  #summary = el("p.quiet.summary", { role: "status" });
  #tableNotes = el("div.notes");
  #tabs = el("nav.tabs");
  #tools = el("div.tools");
  #legend = el("div.legend");
  #notes = el("div.notes");
  #hint = el("p.quiet");
  #scroll = el("div.figures");
  #side = el("section.side", { "aria-label": "Charts" }, this.#tools, this.#scroll);
  #left = [this.#bars.filter.node, this.#tableNotes, this.#table.node, this.#summary];
  node = el("div.sweep", {}, el("section.listing", {}, this.#left), this.#side);

  constructor() {
    this.#column.onchange = () => {
      change({ column: [...new Set([...view.column, this.#column.value])].filter(Boolean) });
      this.#column.value = "";
    };
    this.#result.onchange = () => change({ result: this.#result.value });
  }

  update() {
    const columns = this.#results.of(view.column);
    const { runs, where, complaint } = filtered(view.filter, columns);
    const chosen = selected(runs);
    const names = chosen.length === sweep.runs.size ? null : chosen.map((run) => run.name);
    const some = (keys) => (keys.length ? keys : null);
    const question = { runs: names, by: some(view.by), over: some(view.over) };
    const stamp = stampOf(chosen);
    this.#groups.want(question, `${sweep.listing} ${chosen.map((run) => run.tags)}`);
    this.#metrics.want({ runs: names }, stamp);
    const legend = sweepLegend(this.#groups, this.#lastLegend);
    this.#lastLegend = legend;
    const metrics = this.#metrics.answer?.metrics ?? [];

    for (const one of Object.values(this.#bars)) one.update();
    offerResults(this.#column, metrics, "Add a column…");
    this.#table.update(runs, chosen, columns, legend.places);
    redraw(this.#summary, [runs.length, sweep.runs.size, names, pageOf()], () =>
      summary(runs, chosen),
    );
    showNotes(this.#tableNotes, [{ error: complaint }, ...columns.map(({ answer }) => answer)]);
    redraw(this.#tabs, view.tab, () => Object.entries(TABS).map(tab));
    showLegend(this.#legend, legend);
    showNotes(this.#notes, [this.#groups.answer, this.#metrics.answer], { atMost: 1 });

    const subject = { question: { ...question, each: view.each }, where, stamp, legend };
    const isCurves = view.tab !== "params";
    for (const { node } of this.#means) node.hidden = !isCurves || view.each;
    const hint = isCurves ? this.#curves(metrics, subject) : this.#params(metrics, chosen, legend);
    const [own, cards] = isCurves ? ["curves", this.#charts] : ["params", this.#scatters];
    this.#hint.textContent = chosen.length ? hint : "No run is selected.";
    arrange(this.#tools, this.#tabs, this.#bars[own].node, this.#bars.grouping.node, this.#legend);
    arrange(this.#scroll, this.#notes, this.#hint, cards.node);
  }

  close() {
    this.#isOpen = false;
    this.#charts.close();
    this.#scatters.close();
  }

  /** This and the next return what to say if there is something to explain. */
  #curves(metrics, subject) {
    const found = searched(metrics, view.search);
    this.#scatters.close();
    this.#charts.update(found, subject);
    if (found.length) return "";
    if (!this.#metrics.answer) return "Reading the runs…";
    return metrics.length ? "No metric has those words." : "These runs have logged no numbers yet.";
  }

  #params(metrics, runs, legend) {
    const likely = metrics.find((metric) => LIKE_A_RESULT.test(metric)) ?? metrics[0];
    const [result] = this.#results.of(
      [view.result || (likely && `last:${likely}`)].filter(Boolean),
    );
    const varies = (key) => runs.some((run) => run.params.get(key) !== runs[0].params.get(key));
    const keys = sweep.columns.filter(varies);
    offerResults(this.#result, metrics, "Choose a result…");
    this.#result.value = result?.id ?? "";
    this.#charts.close();
    this.#scatters.update(result?.answer ? keys : [], { runs, result, legend });
    if (!keys.length) return "No param differs between the selected runs.";
    if (!result?.answer || result.answer.error) return result?.answer?.error ?? "";
    const lacking = runs.filter((run) => !Number.isFinite(result.scores.get(run.name))).length;
    return lacking ? `Not drawn, for lack of a finite value: ${counted(lacking, "run")}.` : "";
  }
}
