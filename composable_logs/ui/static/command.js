// The `plot` command that draws a chart again, as a figure for a paper.

import { button, el } from "dom";
import { code } from "parts";
import { ask } from "source";
import { sweep } from "sweep";
import { STYLES } from "theme";
import { view } from "view";

/** One word for a shell. A control character is spelled out, so that pasting it does nothing. */
function quoted(word) {
  if (/^[\w./,:@+-][\w./,:@+=-]*$/.test(word)) return word;
  const octal = (byte) => `\\${byte.toString(8).padStart(3, "0")}`;
  const spelled = (sign) => `'$'${[...new TextEncoder().encode(sign)].map(octal).join("")}''`;
  return `'${word.replaceAll("'", "'\\''").replace(/\p{Cc}/gu, spelled)}'`;
}

function wordsFor(metric, question, { groups, words, over, singly }, zoom) {
  const each = question.each || singly;
  const runs = groups.flatMap((group) => group.runs).map((name) => sweep.runs.get(name));
  const option = (key, usual) => view[key] !== usual && `--${key}=${view[key]}`;
  const grouping = [
    over?.map((key) => `--over=${key}`),
    question.by?.map((key) => `--by=${key}`),
    option("statistic", "mean"),
    option("band", "ci"),
  ];
  return [
    ["composable-logs", "plot", words, `--metric=${metric}`],
    each ? "--each" : grouping,
    [option("smooth", 0), option("x", "step"), zoom.isLog && "--log-y"],
    zoom.x && ["--xlim", zoom.x.map(String)],
    zoom.y && ["--ylim", zoom.y.map(String)],
    runs.some((run) => run && run.status !== "finished") && "--unfinished",
    ["--keep-spikes", "--output=plot.pdf"],
  ]
    .flat(2)
    .filter(Boolean);
}

function contentFor(metric, question, answer, zoom) {
  if (answer.error) return el("p.error", {}, answer.error);
  const command = wordsFor(metric, question, answer, zoom).map(quoted).join(" ");
  const copy = button("Copy", async () => {
    await navigator.clipboard.writeText(command);
    copy.textContent = "Copied";
  });
  const { length } = answer.groups;
  const crowd = `These are ${length} curves, and a figure takes ${STYLES}. Filter or group the runs.`;
  return [length > STYLES && el("p.warning", {}, crowd), code(command), copy];
}

/** `zoom` has the ranges `x` and `y` that are in view, if not all is, and `isLog`. */
export async function showCommand(metric, { question, where }, zoom) {
  const answer = await ask("groups", { ...question, where });
  const dialog = el(
    "dialog",
    { "aria-label": "Command", onclose: () => dialog.remove() },
    el("h2", {}, "This chart as a figure"),
    contentFor(metric, question, answer, zoom),
    button("Close", () => dialog.close()),
  );
  document.body.append(dialog);
  dialog.showModal();
}
