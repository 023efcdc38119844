// The frame around the pages, and which page is open.

import { ComparePage } from "compare-page";
import { arrange, button, el, redraw } from "dom";
import { noRuns, noSuchRun, waiting } from "empty-page";
import { counted } from "format";
import { showNotes } from "parts";
import { RunPage } from "run-page";
import { isReport } from "source";
import { follow, sweep } from "sweep";
import { SweepPage } from "sweep-page";
import { startTheme } from "theme";
import { onView, pageOf, view } from "view";

const home = el("a.home", {}, "composable-logs");
const back = el("a", {}, "← All runs");
const roots = el("span.roots.quiet");
const state = el("span.state", { role: "status" });
const damage = el("div.notes");
const notes = el("div.notes");
const main = el("main");
let open = {};

/** A key that tells one page from another, and how to make the page. */
function wanted() {
  const names = [view.run, view.versus].filter(Boolean);
  const lost = names.find((name) => !sweep.runs.has(name));
  if (!sweep.boot) return [["waiting"], waiting];
  if (lost) return [["lost", lost], () => noSuchRun(lost)];
  if (!sweep.runs.size) return [["empty", sweep.roots], noRuns];
  if (names.length === 2) return [["compare", names], () => new ComparePage(names)];
  if (names.length === 1) return [["run", names], () => new RunPage(names[0])];
  return [["sweep"], () => new SweepPage()];
}

function showDamage(damaged = []) {
  const title = `${counted(damaged.length, "run")} cannot be read: ${damaged.map(([name]) => name).join(", ")}`;
  const reasons = () => damaged.map(([name, error]) => el("p", {}, `${name}: ${error}`));
  redraw(damage, damaged, () => {
    return damaged.length > 0 && el("details.failure", {}, el("summary", {}, title), reasons());
  });
}

function update() {
  const [facts, make] = wanted();
  const key = JSON.stringify(facts);
  if (key !== open.key) {
    open.page?.close();
    open = { key, page: make() };
    arrange(main, open.page.node);
    main.scrollTop = 0;
  }
  home.href = back.href = pageOf();
  back.hidden = !view.run;
  roots.textContent = roots.title = sweep.roots?.join("  ") ?? "";
  state.textContent = state.dataset.state = isReport
    ? "report"
    : sweep.trouble
      ? "offline"
      : "live";
  document.title = `${view.run || sweep.roots?.[0].split("/").at(-1) || "Runs"} · composable-logs`;
  showDamage(sweep.damaged);
  const error = sweep.trouble && `${sweep.trouble} What is shown may be out of date.`;
  showNotes(notes, [{ error, notes: sweep.listing_notes }], { atMost: 1 });
  open.page.update();
}

const switchTheme = button("◐", startTheme(update), { "aria-label": "Switch light and dark" });
const top = el("header.top", {}, home, back, roots, state, switchTheme);
document.body.append(top, el("div.banner", {}, damage, notes), main);
onView(update);
update();
follow(update);
