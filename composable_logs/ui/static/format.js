// Numbers and cells as text, and their order.

const collator = new Intl.Collator("en", { numeric: true });

export const count = (number) => number.toLocaleString("en", { maximumFractionDigits: 2 });

export const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

/** A param, with all its digits. */
export const exact = (cell) => String(cell ?? "");

/** A measured value, to five significant digits. */
export function measured(cell) {
  if (typeof cell !== "number") return exact(cell);
  const size = Math.abs(cell);
  if (size >= 1e12 || (size > 0 && size < 1e-3)) return cell.toExponential(3);
  return size >= 1e4 ? count(Math.round(cell)) : String(Number(cell.toPrecision(5)));
}

/** Numbers come before texts, in which digits count as numbers too. */
export function order(a, b) {
  const [first, second] = [a, b].map((cell) => typeof cell === "number");
  return first && second ? a - b : second - first || collator.compare(a, b);
}
