// The filter above the table: words, and conditions such as lr>0.001 or algo=ppo,sac.

import { exact } from "format";
import { sweep } from "sweep";

const CONDITION = /^([^=!<>]+)(!=|>=|<=|=|>|<)=?(.*)$/s;
const COMPARISONS = {
  ">": (a, b) => a > b,
  "<": (a, b) => a < b,
  ">=": (a, b) => a >= b,
  "<=": (a, b) => a <= b,
};
const FACTS = new Map([
  ["name", (run) => [run.name]],
  ["status", (run) => [run.status]],
  ["tag", (run) => run.tags],
  ["step", (run) => [run.step]],
]);

const lower = (cell) => exact(cell).toLowerCase();

/** So that [64, 64] is [64,64], and ["a"] is [a]. */
const bare = (cell) => lower(cell).replace(/["']|(?<=[,:]) /g, "");

function isEqual(cell, text) {
  if (cell === null) return ["null", "none"].includes(lower(text));
  return bare(cell) === bare(text) || (text !== "" && cell === Number(text));
}

/** Spaces part the terms, except inside quotes and around a condition's sign. */
function termsOf(text) {
  const tight = text.replace(/("[^"]*"|'[^']*')|\s*(!=|>=|<=|=|>|<|,)\s*/g, "$1$2");
  const terms = tight.match(/("[^"]*"|'[^']*'|\S)+/g) ?? [];
  return terms.map((term) => term.replace(/["']/g, ""));
}

/** The term that keeps the runs with such a param. */
export function conditionFor([key, cell]) {
  const term = `${key}=${exact(cell ?? "null").replace(/["']/g, "") || ","}`;
  return /\s/.test(term) ? `"${term}"` : term;
}

function cellsOf(key, results) {
  if (sweep.keys.includes(key)) return (run) => [run.params.get(key)];
  const common = sweep.common.find(([name]) => name === key);
  const result = results.find(({ metric }) => metric === key);
  const score = result && ((run) => [result.scores.get(run.name) ?? null]);
  return FACTS.get(key) ?? (common ? () => [common[1]] : score);
}

function wordTest(term) {
  const isBarred = term.length > 1 && term.startsWith("-");
  const word = lower(isBarred ? term.slice(1) : term);
  const cells = (run) => [run.name, run.status, ...run.tags, ...run.params.values()];
  return (run) => cells(run).some((cell) => lower(cell).includes(word)) !== isBarred;
}

function conditionTest(cells, sign, value) {
  if (sign in COMPARISONS) {
    const holds = (cell) => typeof cell === "number" && COMPARISONS[sign](cell, Number(value));
    return (run) => cells(run).some(holds);
  }
  const wanted = [value, ...value.split(",")];
  const holds = (cell) => wanted.some((text) => isEqual(cell, text));
  return (run) => cells(run).some(holds) === (sign === "=");
}

function complaintAbout(key, sign, value, cells) {
  if (!cells) {
    const known = [...sweep.keys, ...FACTS.keys()].slice(0, 30).join(", ");
    return `There is no param ${key}. Choose from: ${known}; or add a metric's column first.`;
  }
  if (sign in COMPARISONS) return Number.isNaN(Number(value)) && `${value} is not a number.`;
  const all = [...sweep.runs.values()];
  if (all.some(conditionTest(cells, "=", value))) return false;
  const values = [...new Set(all.flatMap(cells))].slice(0, 12).map((cell) => cell ?? "null");
  return `No run has ${key}=${value}. They have: ${values.join(", ") || "none"}.`;
}

/** Gives the runs that pass, the conditions that `--where` could take, and a complaint if any. */
export function filtered(text, results) {
  const found = { runs: [...sweep.runs.values()], where: [], complaint: "" };
  for (const term of termsOf(text)) {
    const [, key, sign, value] = term.match(CONDITION) ?? [];
    const cells = key && cellsOf(key, results);
    if (cells && value === "") continue; // still being typed
    if (key) found.complaint ||= complaintAbout(key, sign, value, cells);
    if (cells && sign === "=") found.where.push(`${key}=${value}`);
    found.runs = found.runs.filter(cells ? conditionTest(cells, sign, value) : wordTest(term));
  }
  return found;
}

/** The names that have all the words of one of the alternatives, which "|" or "," part. */
export function searched(names, text) {
  const parts = lower(text).split(/[|,]/);
  const alternatives = parts.filter((part) => part.trim()).map((part) => part.split(/\s+/));
  const has = (name) => (words) => words.every((word) => lower(name).includes(word));
  return alternatives.length ? names.filter((name) => alternatives.some(has(name))) : names;
}
