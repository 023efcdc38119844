// What one of a run's attempts ran: its code, its packages, and how to repeat it.

import { el, redraw } from "dom";
import { counted } from "format";
import { code, diff, folded, pairs, section, showNotes } from "parts";
import { Query } from "query";

/** The section on a run's code. It shows the last attempt, until another is chosen. */
export class Provenance {
  #select = el("select", { "aria-label": "Attempt", onchange: () => this.#choose() });
  #notes = el("div.notes");
  #content = el("div");
  node = section("Provenance", this.#select, this.#notes, this.#content);
  #query = new Query("code", (answer) => this.#show(answer));
  #chosen = 0;
  #latest;

  update(run, attempts, stamp) {
    this.#latest = [run, attempts, stamp];
    const option = (_, place) => el("option", { value: place + 1 }, `attempt ${place + 1}`);
    redraw(this.#select, attempts, () => Array.from({ length: attempts }, option));
    const attempt = this.#chosen || attempts;
    Object.assign(this.#select, { value: attempt, hidden: attempts < 2 });
    this.#query.want({ run, attempt }, stamp);
  }

  #choose() {
    this.#chosen = Number(this.#select.value);
    this.update(...this.#latest);
  }

  #show(answer) {
    showNotes(this.#notes, [answer]);
    const { facts = [], packages = [], diff: changes, repeat } = answer;
    redraw(this.#content, answer, () => [
      pairs(facts),
      changes && folded("Uncommitted changes", diff(changes)),
      packages.length > 0 && folded(counted(packages.length, "package"), pairs(packages)),
      repeat && folded("Commands to repeat it", code(repeat)),
    ]);
  }
}
