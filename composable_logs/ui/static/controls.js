// Inputs that each show one part of the view, and change it.

import { arrange, el } from "dom";
import { settings } from "source";
import { change, view } from "view";

const FIXED = "This was fixed when the report was written.";

/** A control has a `node`, and `update()` to have it show the view. */
function control(label, key, input, show, ...after) {
  input.disabled = key in settings;
  const node = el("label", { title: input.disabled ? FIXED : "" }, label, input, after);
  return { node, update: () => show(view[key]) };
}

export function textBox(key, label, placeholder) {
  const input = el("input", {
    type: "search",
    placeholder,
    spellcheck: false,
    "aria-label": label,
  });
  input.oninput = () => change({ [key]: input.value });
  const show = (text) => {
    if (input.value !== text) input.value = text;
  };
  const box = control("", key, input, show);
  box.node.className = "grows";
  return box;
}

/** `options` maps values to their names. `also` are further changes that come with it. */
export function choice(key, label, options, also = {}) {
  const items = Object.entries(options).map(([value, name]) => el("option", { value }, name));
  const select = el("select", { "aria-label": label }, items);
  select.onchange = () => change({ [key]: select.value, ...also });
  return control("", key, select, (value) => Object.assign(select, { value }));
}

export function tickBox(key, label) {
  const input = el("input", { type: "checkbox", onchange: () => change({ [key]: input.checked }) });
  return control("", key, input, (checked) => Object.assign(input, { checked }), label);
}

function smoothing() {
  const input = el("input", { type: "range", min: 0, max: 0.99, step: 0.01 });
  const number = el("span.reading", { "aria-hidden": true });
  input.oninput = () => change({ smooth: Number(input.value) });
  const show = (weight) => {
    input.value = weight;
    number.textContent = weight;
  };
  return control("smooth", "smooth", input, show, number);
}

/** The controls of every page that has curves. */
export const curveControls = () => [
  textBox("search", "Search metrics", "Search metrics"),
  smoothing(),
  choice("x", "Horizontal axis", { step: "steps", time: "time" }, { zoom: {} }),
  tickBox("log", "log"),
  tickBox("trim", "hide outliers"),
];

/** A row of controls, which is a control too. */
export function bar(controls) {
  const node = el("div.bar");
  arrange(
    node,
    controls.map((one) => one.node),
  );
  const update = () => {
    for (const one of controls) one.update?.();
  };
  return { node, update };
}
