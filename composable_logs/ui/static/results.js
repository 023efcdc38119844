// A result: one number of a metric for each run. Its id is like "max:test/reward".

import { el, redraw, remembered } from "dom";
import { Query } from "query";
import { stampOf, sweep } from "sweep";

const VALUES = ["last", "max", "min"];

function partsOf(id) {
  const [value, ...rest] = id.split(":");
  return { value, metric: rest.join(":") };
}

const titleOf = ({ value, metric }) => `${metric} (${value})`;

/** The results that are in use, each kept up to date by a query. */
export class Results {
  #queries = new Map();
  #onChange;

  constructor(onChange) {
    this.#onChange = onChange;
  }

  /** Each has an `id`, a `metric`, a `title`, its `scores` by run name, and the `answer` they came in. */
  of(ids) {
    const stamp = stampOf([...sweep.runs.values()]);
    return ids.map((id) => {
      const query = remembered(this.#queries, id, () => new Query("scores", this.#onChange));
      query.want(partsOf(id), stamp);
      const { answer } = query;
      return {
        id,
        ...partsOf(id),
        title: titleOf(partsOf(id)),
        scores: new Map(answer?.scores),
        answer,
      };
    });
  }
}

/** Fill a select with the results that these metrics have. */
export function offerResults(select, metrics, prompt) {
  const option = (metric) => (value) =>
    el("option", { value: `${value}:${metric}` }, titleOf({ value, metric }));
  redraw(select, metrics, () => [
    el("option", { value: "" }, prompt),
    metrics.map((metric) => VALUES.map(option(metric))),
  ]);
}
