// The answers that a report holds.

const WORDS = {
  scores: ["metric", "value"],
  run: ["run"],
  marks: ["run", "metric"],
  code: ["run", "attempt"],
  system: ["run", "name"],
  medium: ["run", "name"],
};

const SINGLY = "A report has the means of whole groups only, so these runs are drawn singly.";

/** The server's substitute, which answers as it would, as far as that takes no computing. */
export class Report {
  #answers = new Map();

  constructor({ places, answers }) {
    for (const [words, index] of places) {
      const key = JSON.stringify(words);
      this.#answers.set(key, [...(this.#answers.get(key) ?? []), answers[index]]);
    }
  }

  answer(topic, question) {
    if (topic === "groups") return this.#groups(question);
    if (topic === "metrics" && question.runs) return this.#metrics(question.runs);
    if (topic === "chart") return this.#chart(question);
    const found = this.#find(topic, ...(WORDS[topic] ?? []).map((word) => question[word]));
    if (topic !== "medium" || typeof question.index !== "number") return found[0];
    const distance = (answer) => Math.abs(answer.index - question.index);
    return found.toSorted((a, b) => distance(a) - distance(b))[0];
  }

  #find(...words) {
    return this.#answers.get(JSON.stringify(words)) ?? [{ error: "This is not in the report." }];
  }

  #metrics(runs) {
    const [all] = this.#find("metrics");
    const held = new Set(runs.flatMap((run) => this.#find("run", run)[0].metrics ?? []));
    return { ...all, metrics: all.metrics.filter((metric) => held.has(metric)) };
  }

  /** A mean holds only for its whole group. With part of one selected, the runs come singly. */
  #groups({ runs, each }) {
    const [all] = this.#find("groups");
    const wanted = new Set(runs ?? all.groups.flatMap((group) => group.runs));
    const touched = all.groups.filter((group) => group.runs.some((run) => wanted.has(run)));
    const members = touched.flatMap((group) => group.runs);
    const singly = each || !members.every((run) => wanted.has(run));
    const singles = members.filter((run) => wanted.has(run));
    const only = runs ? singles.map((run) => `--only=${run}`) : [];
    return {
      ...all,
      singly,
      notes: singly && !each ? [SINGLY] : all.notes,
      groups: singly ? singles.map((run) => ({ label: run, runs: [run] })) : touched,
      words: [...all.words, ...only],
    };
  }

  /** A run that the chart of all runs leaves out has one of its own. */
  #chart(question) {
    const { groups, singly } = this.#groups(question);
    const wanted = new Set(groups.flatMap((group) => group.runs));
    const own = this.#answers.get(JSON.stringify(["chart", question.metric, ...wanted]));
    const [chart] = own ?? this.#find("chart", question.metric, singly);
    if (chart.error) return chart;
    return {
      ...chart,
      traces: chart.traces.filter((trace) => wanted.has(trace.name)),
      notes: chart.noted.flatMap(([name, notes]) => (wanted.has(name) ? notes : [])),
    };
  }
}
