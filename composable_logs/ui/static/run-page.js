// One run's page.

import { Cards } from "cards";
import { Chart } from "chart";
import { bar, curveControls } from "controls";
import { arrange, el, redraw } from "dom";
import { searched } from "filter";
import { count, order } from "format";
import { alone, legendOf } from "legend";
import { Medium } from "medium";
import { code, pairs, runLink, section, showNotes, status, table, tags } from "parts";
import { Provenance } from "provenance";
import { Query } from "query";
import { stampOf, sweep } from "sweep";
import { pageOf, view } from "view";

function otherRuns(name) {
  const others = [...sweep.runs.keys()].filter((other) => other !== name).sort(order);
  const select = el(
    "select",
    { "aria-label": "Compare with", onchange: () => location.assign(pageOf(name, select.value)) },
    el("option", { value: "" }, "Compare with…"),
    others.map((value) => el("option", { value }, value)),
  );
  return others.length > 0 && select;
}

function failure({ attempt, type, message, traceback }, isLast) {
  const title = el("summary", {}, `Attempt ${attempt} ended with ${type}: ${message}`);
  return el("details.failure", { open: isLast }, title, code(traceback));
}

function family({ parent, forks = [] }) {
  const fork = ([name, epoch]) => [`fork at epoch ${epoch}`, runLink(name)];
  return [...(parent ? [["parent", runLink(parent)]] : []), ...forks.map(fork)];
}

function checkpoints({ columns, rows, count: all }, best) {
  const cut = `The last ${count(rows.length)} of ${count(all)}.`;
  return [
    best && el("p", {}, best),
    table(columns, rows.toReversed()),
    rows.length < all && el("p.quiet", {}, cut),
  ];
}

/** The page of the run with a name: its curves, media, attempts and code. */
export class RunPage {
  #name;
  #isOpen = true;
  #query = new Query("run", () => this.#isOpen && this.update());
  #heading = el("h1");
  #others = el("span");
  #notes = el("div.notes");
  #failures = el("div");
  #controls = bar(curveControls());
  #key = el(
    "p.quiet.key",
    {},
    "▲ checkpoint",
    el("span.event", {}, "◆ resume"),
    el("span.event", {}, "★ fork"),
  );
  #charts = new Cards((metric) => new Chart("chart", metric));
  #system = new Cards((name) => new Chart("system", name));
  #media = new Cards((name) => new Medium(name));
  #provenance = new Provenance();
  #parts = {
    run: el("div"),
    params: el("div"),
    attempts: el("div.boxed"),
    checkpoints: el("div.boxed"),
  };
  #sections = {
    curves: section("Curves", this.#controls.node, this.#charts.node, this.#key),
    media: section("Media", this.#media.node),
    system: section("System", this.#system.node),
  };
  #main = el("div");
  #aside = el("aside");
  node = el(
    "div.page",
    {},
    el("header.bar", {}, this.#heading, this.#others),
    this.#notes,
    this.#failures,
    el("div.columns", {}, this.#main, this.#aside),
  );

  constructor(name) {
    this.#name = name;
  }

  update() {
    const [name, run] = [this.#name, sweep.runs.get(this.#name)];
    const stamp = stampOf([run]);
    this.#query.want({ run: name }, stamp);
    redraw(this.#heading, [run.status, run.tags], () => [name, status(run.status), tags(run.tags)]);
    redraw(this.#others, sweep.listing, () => otherRuns(name));
    this.#controls.update();
    const { answer } = this.#query;
    showNotes(this.#notes, [answer]);
    if (!answer || answer.error) return;
    this.#showFigures(answer, stamp);
    this.#showFacts(answer, stamp);
  }

  close() {
    this.#isOpen = false;
    for (const cards of [this.#charts, this.#system, this.#media]) cards.close();
  }

  #showFigures({ metrics, media, system = [], attempts }, stamp) {
    const run = this.#name;
    const legend = legendOf(alone([run]));
    const question = { runs: [run], each: true };
    const [marked, found] = [attempts && run, searched(media, view.search)];
    this.#key.hidden = !attempts;
    this.#charts.update(searched(metrics, view.search), { question, stamp, legend, marked });
    this.#media.update(found, { run, stamp });
    this.#system.update(system, { question: { run }, stamp, legend });
    const { curves, ...others } = this.#sections;
    arrange(
      this.#main,
      curves,
      found.length > 0 && others.media,
      system.length > 0 && others.system,
      this.#parts.attempts,
      this.#parts.checkpoints,
    );
  }

  #showFacts(answer, stamp) {
    const { facts, params, attempts, scripts, errors = [], checkpoints: saved, best } = answer;
    const parts = this.#parts;
    const last = attempts?.rows.length;
    redraw(this.#failures, [errors, last], () => errors.map((e) => failure(e, e.attempt === last)));
    redraw(parts.run, [facts, answer.parent, answer.forks], () =>
      section("Run", pairs([...facts, ...family(answer)])),
    );
    redraw(parts.params, params, () => params.length > 0 && section("Params", pairs(params)));
    redraw(parts.attempts, [attempts, scripts], () => [
      attempts && section("Attempts", table(attempts.columns, attempts.rows)),
      scripts?.rows.length > 0 && section("Added by scripts", table(scripts.columns, scripts.rows)),
    ]);
    redraw(parts.checkpoints, [saved, best], () => {
      return saved?.count > 0 && section("Checkpoints", checkpoints(saved, best));
    });
    if (last) this.#provenance.update(this.#name, last, stamp);
    arrange(this.#aside, parts.run, parts.params, last && this.#provenance.node);
  }
}
