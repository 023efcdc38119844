// The buttons that say how runs are grouped.

import { choice } from "controls";
import { button, el, redraw } from "dom";
import { isReport } from "source";
import { sweep } from "sweep";
import { change, view } from "view";

const MOST_BUTTONS = 8;
const BANDS = {
  ci: "95% interval",
  std: "± std",
  sem: "± sem",
  iqr: "quartiles",
  minmax: "min to max",
  none: "no band",
};

const pressed = (text, name, isOn, changes, title) =>
  button(text, () => change(changes()), { name, title, "aria-pressed": isOn });

function byParam(key) {
  const by = () => (view.by.includes(key) ? view.by.filter((k) => k !== key) : [...view.by, key]);
  const title = `A mean for each value of ${key}. Press several to combine them.`;
  return pressed(key, `by ${key}`, view.by.includes(key), () => ({ by: by(), each: false }), title);
}

function buttons() {
  const over = (view.over.length ? view.over : sweep.seeds).join(", ") || "seed";
  const keys = isReport ? view.by : [...new Set([...sweep.columns, ...view.by])];
  const shown = keys.filter((key, place) => place < MOST_BUTTONS || view.by.includes(key));
  const rest = keys.filter((key) => !shown.includes(key));
  const others = el(
    "select",
    { "aria-label": "Group by another param" },
    ["more…", ...rest].map((value) => el("option", { value }, value)),
  );
  others.onchange = () => change({ by: [...view.by, others.value], each: false });
  const means = () => ({ each: false, by: [] });
  const isUsual = !view.each && (isReport || !view.by.length);
  return [
    pressed("seed means", "means", isUsual, means, `A mean over ${over} for each setting`),
    pressed("single runs", "each", view.each, () => ({ each: !view.each }), "A curve for each run"),
    shown.length > 0 && el("span.quiet", {}, "by"),
    isReport ? shown.join(", ") : shown.map(byParam),
    rest.length > 0 && others,
  ];
}

export function groupingButtons() {
  const node = el("div.bar.grows", { role: "group", "aria-label": "Grouping" });
  const facts = () => [view.by, view.over, view.each, sweep.columns, sweep.seeds];
  return { node, update: () => redraw(node, facts(), buttons) };
}

export const meanControls = () => [
  choice("statistic", "Statistic", { mean: "mean", iqm: "IQM" }),
  choice("band", "Band", BANDS),
];
