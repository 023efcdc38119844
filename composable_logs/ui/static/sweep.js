// The runs, as the server last told of them.

import { ask, isReport } from "source";

const POLL_MILLISECONDS = 400;

/** `runs` maps names to runs, whose `params` map keys to cells. `trouble` is why it may be stale. */
export const sweep = { runs: new Map(), boot: "", tick: 0, listing: 0, trouble: "" };

function take({ changed, runs, notes, ...rest }) {
  Object.assign(sweep, rest);
  for (const state of changed ?? []) Object.assign(sweep.runs.get(state.name), state);
  if (!runs) return;
  const params = (run) => new Map(sweep.keys.map((key, place) => [key, run.params[place]]));
  sweep.runs = new Map(runs.map((run) => [run.name, { ...run, params: params(run) }]));
  sweep.listing += 1;
}

/** A text that changes whenever one of these runs does, or runs come or go. */
export const stampOf = (runs) =>
  `${sweep.listing} ${runs.reduce((latest, run) => Math.max(latest, run.version), 0)}`;

/** Calls `onChange` after every change, until the page is closed. */
export async function follow(onChange) {
  const answer = await ask("runs", { boot: sweep.boot, since: sweep.tick });
  const trouble = answer.error ?? "";
  const isNews = trouble !== sweep.trouble || answer.runs || answer.changed?.length;
  sweep.trouble = trouble;
  if (!trouble) take(answer);
  if (!isReport) setTimeout(follow, POLL_MILLISECONDS, onChange);
  if (isNews) onChange();
}
