// Two runs' page: what differs between them, and their curves together.

import { Cards } from "cards";
import { Chart } from "chart";
import { bar, curveControls } from "controls";
import { el, redraw } from "dom";
import { searched } from "filter";
import { counted } from "format";
import { alone, legendOf } from "legend";
import { diff, folded, runLink, section, showNotes, swatch, table } from "parts";
import { Query } from "query";
import { stampOf, sweep } from "sweep";
import { theme } from "theme";
import { view } from "view";

/** A table of the keys whose values differ, from a list of pairs for each run. */
function differences(title, noun, lists, more) {
  const [a, b] = lists.map((list) => new Map(list));
  const keys = [...new Set([...a.keys(), ...b.keys()])];
  const cell = (values, key) => (values.has(key) ? String(values.get(key)) : "(not set)");
  const rows = keys
    .filter((key) => a.get(key) !== b.get(key))
    .map((key) => [key, cell(a, key), cell(b, key)]);
  const same = keys.length - rows.length;
  return (
    keys.length > 0 &&
    section(
      title,
      rows.length > 0 && table([noun, [swatch(0), "first"], [swatch(1), "second"]], rows),
      same > 0 && el("p.quiet", {}, `The same in both: ${counted(same, noun)}.`),
      more,
    )
  );
}

function changes([first, second]) {
  if (first === second)
    return first && folded("Both have the same uncommitted changes", diff(first));
  const own = (text, which) => text && folded(`Uncommitted changes of the ${which}`, diff(text));
  return [own(first, "first"), own(second, "second")];
}

/** The page of the two runs with these names. */
export class ComparePage {
  #names;
  #isOpen = true;
  #refresh = () => this.#isOpen && this.update();
  #runs = [0, 1].map(() => new Query("run", this.#refresh));
  #codes = [0, 1].map(() => new Query("code", this.#refresh));
  #heading = el("h1");
  #notes = el("div.notes");
  #controls = bar(curveControls());
  #charts = new Cards((metric) => new Chart("chart", metric));
  #parts = { params: el("div"), code: el("div"), run: el("div") };
  node = el(
    "div.page",
    {},
    this.#heading,
    this.#notes,
    el(
      "div.columns",
      {},
      section("Curves", this.#controls.node, this.#charts.node),
      el("aside", {}, Object.values(this.#parts)),
    ),
  );

  constructor(names) {
    this.#names = names;
  }

  update() {
    const stamp = stampOf(this.#names.map((name) => sweep.runs.get(name)));
    for (const [place, run] of this.#names.entries()) {
      this.#runs[place].want({ run }, stamp);
      const attempt = this.#runs[place].answer?.attempts?.rows.length;
      if (attempt) this.#codes[place].want({ run, attempt }, stamp);
    }
    const title = (name, place) => el("span.one", {}, swatch(place), runLink(name));
    redraw(this.#heading, theme(), () => this.#names.map(title));
    this.#controls.update();
    const [runs, codes] = [this.#runs, this.#codes].map((two) => two.map(({ answer }) => answer));
    showNotes(this.#notes, [...runs, ...codes]);
    if (!runs.every((run) => run?.metrics)) return;
    const metrics = [...new Set(runs.flatMap((run) => run.metrics))].sort();
    const legend = legendOf(alone(this.#names));
    const question = { runs: this.#names, each: true };
    this.#charts.update(searched(metrics, view.search), { question, stamp, legend });
    this.#showDifferences(runs, codes);
  }

  close() {
    this.#isOpen = false;
    this.#charts.close();
  }

  #showDifferences(runs, codes) {
    const both = (answers, key) => answers.map((answer) => answer?.[key]);
    const [params, facts] = [both(runs, "params"), both(runs, "facts")];
    redraw(this.#parts.params, [params, theme()], () => differences("Params", "param", params));
    redraw(this.#parts.run, [facts, theme()], () => differences("Run", "fact", facts));
    redraw(this.#parts.code, [codes, theme()], () => [
      differences("Provenance", "fact", both(codes, "facts"), changes(both(codes, "diff"))),
      differences("Packages", "package", both(codes, "packages")),
    ]);
  }
}
