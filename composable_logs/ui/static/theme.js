// Light and dark, and the colours and dashes of curves.

const SERIES = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9"];
const BRIGHT_SERIES = ["#3d9be0", "#f07a28", "#1fbf90", "#dd8fba", "#e8c33a", "#9fd8f8"];
const INKS = {
  light: { text: "#57606a", grid: "#e8ebef", series: [...SERIES, "#24292f"] },
  dark: { text: "#9aa4b0", grid: "#2a313a", series: [...BRIGHT_SERIES, "#e6edf3"] },
};
const DASHES = ["solid", "dash", "dot", "dashdot"];

const prefersDark = matchMedia("(prefers-color-scheme: dark)");
const root = document.documentElement;

/** How many curves can be told apart. */
export const STYLES = INKS.light.series.length * DASHES.length;
export const COLOURS = INKS.light.series.length;

export const theme = () => root.dataset.theme;

export const ink = () => INKS[theme()];

export function styleAt(place) {
  const { series } = ink();
  const dash = DASHES[Math.floor(place / series.length) % DASHES.length];
  return { color: series[place % series.length], dash };
}

/** Follows the system's theme until the returned function is called, which switches it. */
export function startTheme(onChange) {
  const show = (name) => {
    root.dataset.theme = name;
    onChange();
  };
  const usual = () => localStorage.getItem("theme") ?? (prefersDark.matches ? "dark" : "light");
  root.dataset.theme = usual();
  prefersDark.addEventListener("change", () => show(usual()));
  return () => {
    localStorage.setItem("theme", theme() === "dark" ? "light" : "dark");
    show(usual());
  };
}
