// A grid of cards, such as charts, with one for each name.

import { arrange, button, el, remembered } from "dom";
import { count } from "format";

const AT_A_TIME = 24;

/** A grid of cards. `make(name)` gives one, with a `node`, `update(subject)` and `close()`. */
export class Cards {
  #grid = el("div.cards");
  #more = button("", () => this.#showMore(), { hidden: true });
  node = el("div", {}, this.#grid, this.#more);
  #cards = new Map();
  #limit = AT_A_TIME;
  #make;
  #latest;

  constructor(make) {
    this.#make = make;
  }

  update(names, subject) {
    this.#latest = [names, subject];
    const shown = names.slice(0, this.#limit);
    for (const [name, card] of this.#cards) {
      if (shown.includes(name)) continue;
      card.close();
      this.#cards.delete(name);
    }
    const cards = shown.map((name) => remembered(this.#cards, name, () => this.#make(name)));
    arrange(
      this.#grid,
      cards.map((card) => card.node),
    );
    for (const card of cards) card.update(subject);
    this.#more.hidden = names.length === shown.length;
    this.#more.textContent = `Show more of the other ${count(names.length - shown.length)}`;
  }

  close() {
    this.update([]);
  }

  #showMore() {
    this.#limit += AT_A_TIME;
    this.update(...this.#latest);
  }
}
