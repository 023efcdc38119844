// Keeping one answer up to date.

import { ask } from "source";

/** A question that is asked again when it or its data has changed, never twice at a time. */
export class Query {
  answer = null;
  #topic;
  #onAnswer;
  #extra;
  #wanted = null;
  #answered = null;
  #busy = false;

  /** `extra` gives the parts of a question that say what the page has already. */
  constructor(topic, onAnswer, extra = () => ({})) {
    this.#topic = topic;
    this.#onAnswer = onAnswer;
    this.#extra = extra;
  }

  /** Whether `answer` is to the latest question, though perhaps from older data. */
  get isCurrent() {
    return this.#answered?.text === this.#wanted?.text;
  }

  /** `stamp` is any text that changes when the data does. */
  want(question, stamp) {
    this.#wanted = { question, text: JSON.stringify(question), stamp };
    if (!this.#busy) this.#catchUp();
  }

  async #catchUp() {
    this.#busy = true;
    try {
      while (!this.isCurrent || this.#answered.stamp !== this.#wanted.stamp) {
        const asked = this.#wanted;
        const answer = await ask(this.#topic, { ...asked.question, ...this.#extra() });
        if (answer.offline) return;
        [this.answer, this.#answered] = [answer, asked];
        await this.#onAnswer(answer, asked.question);
      }
    } finally {
      this.#busy = false;
    }
  }
}
