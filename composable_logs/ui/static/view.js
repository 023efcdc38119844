// What is being looked at. All of it is in the address, after the "#".

import { settings } from "source";

/** A list is a repeated key, and an object is JSON. `on` is null while no runs are picked out. */
const DEFAULTS = {
  run: "",
  versus: "",
  filter: "",
  on: null,
  off: [],
  sort: "",
  descending: false,
  column: [],
  tab: "curves",
  result: "",
  search: "",
  each: false,
  by: [],
  over: [],
  statistic: "mean",
  band: "ci",
  smooth: 0,
  x: "step",
  log: false,
  trim: false,
  wide: "",
  zoom: {},
  at: {},
};

const listeners = [];
export const view = {};

function read(address, key, usual) {
  const text = address.get(key);
  if (text === null) return usual;
  if (usual === null || Array.isArray(usual)) return address.getAll(key).filter(Boolean);
  if (typeof usual === "boolean") return text === "1";
  if (typeof usual === "number") return Number(text) || usual;
  if (typeof usual === "string") return text;
  try {
    return { ...JSON.parse(text) };
  } catch {
    return usual; // the address was cut short when it was copied
  }
}

function written(value) {
  if (Array.isArray(value)) return value.length ? value : [""];
  if (typeof value === "object") return [JSON.stringify(value)];
  return [value === true ? 1 : value];
}

function load() {
  const address = new URLSearchParams(location.hash.slice(1));
  for (const [key, usual] of Object.entries(DEFAULTS)) view[key] = read(address, key, usual);
  for (const [key, value] of Object.entries(settings)) view[key] = value ?? DEFAULTS[key];
  for (const listener of listeners) listener();
}

/** The address of this view with some changes. */
export function link(changes) {
  const address = new URLSearchParams();
  for (const [key, value] of Object.entries({ ...view, ...changes })) {
    if (key in settings || JSON.stringify(value) === JSON.stringify(DEFAULTS[key])) continue;
    for (const text of written(value)) address.append(key, text);
  }
  return `#${address}`;
}

/** Change the view, with no new entry in the browser's history. */
export function change(changes) {
  history.replaceState(null, "", link(changes));
  load();
}

/** Change one entry of `zoom` or `at`. An undefined value takes it out. */
export const changeEntry = (key, name, value) => change({ [key]: { ...view[key], [name]: value } });

/** The address of a run's page, of two runs' page, or with no run, of the sweep's. */
export const pageOf = (run = "", versus = "") => link({ run, versus, zoom: {}, at: {}, wide: "" });

export const onView = (listener) => listeners.push(listener);

addEventListener("hashchange", load);
load();
