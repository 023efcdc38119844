// What is shown in place of runs that are not there.

import { el } from "dom";
import { code } from "parts";
import { sweep } from "sweep";
import { pageOf } from "view";

const still = (...content) => ({
  node: el("div.page.empty", {}, content),
  update() {},
  close() {},
});

export const waiting = () => still(el("p.quiet", {}, "Looking for runs…"));

export const noRuns = () =>
  still(
    el("h1", {}, "No runs yet"),
    el("p", {}, "The viewer is watching these places, and shows a run as soon as it starts:"),
    code(sweep.roots.join("\n")),
    el("p", {}, "To look elsewhere, name the folders. Runs may be at any depth:"),
    code("composable-logs ui outputs multirun"),
    el("p", {}, "It also opens other tools' logs, such as TensorBoard folders and CSV files."),
  );

export const noSuchRun = (name) =>
  still(
    el("h1", {}, "No such run"),
    el("p", {}, `${name} is not among the runs that can be read. It may have been moved.`),
    el("a", { href: pageOf() }, "See all runs"),
  );
