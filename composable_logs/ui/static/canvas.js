// A Plotly chart in the page's look, with a tooltip of plain text.

import { arrange, el } from "dom";
import { ink } from "theme";

const CONFIG = { displayModeBar: false, showTips: false, doubleClick: false, typesetMath: false };
let loading = null;

/** Plotly is large, so it is fetched only while the server works on the first chart. */
export function loadPlotly() {
  loading ??= new Promise((onload, onerror) => {
    document.head.append(el("script", { src: import.meta.resolve("plotly"), onload, onerror }));
  });
  return loading;
}

/** Plotly takes some HTML in labels. This has it show the characters instead. */
export const literal = (text) => text.replace(/[&<>]/g, (sign) => `&#${sign.charCodeAt(0)};`);

function layoutWith({ xaxis, yaxis, ...rest }) {
  const { text, grid } = ink();
  const axis = { gridcolor: grid, zeroline: false, automargin: true, exponentformat: "SI" };
  return {
    margin: { l: 46, r: 12, t: 10, b: 24 },
    font: { family: "system-ui, sans-serif", size: 11, color: text },
    paper_bgcolor: "transparent",
    plot_bgcolor: "transparent",
    showlegend: false,
    hovermode: "closest",
    hoverdistance: 40,
    xaxis: { ...axis, ...xaxis },
    yaxis: {
      ...axis,
      exponentformat: "e",
      minexponent: 4,
      ticklabelstandoff: 4,
      minorloglabels: "complete",
      ...yaxis,
    },
    ...rest,
  };
}

/** One plot. A series may have `describe(index)` for its tooltip, and `open(index)` for a click. */
export class Canvas {
  plot = el("div.plot");
  #tooltip = el("div.tooltip", { hidden: true });
  node = el("div.canvas", {}, this.plot, this.#tooltip);
  #series = null;
  #sizes = new ResizeObserver(() => this.#fit());
  #handlers;
  #isClosed = false;

  /** `handlers` are for Plotly's events, by name. */
  constructor(handlers = {}) {
    const on = (act) => (event) => {
      const [{ curveNumber, pointNumber }] = event.points;
      act(this.#series[curveNumber], pointNumber, event.event);
    };
    this.#handlers = {
      plotly_hover: on((series, index, mouse) => this.#describe(series.describe?.(index), mouse)),
      plotly_unhover: () => this.#describe(),
      plotly_click: on((series, index) => series.open?.(index)),
      ...handlers,
    };
  }

  async draw(series, layout) {
    await loadPlotly();
    if (this.#isClosed) return;
    const isFirst = !this.#series;
    this.#series = series;
    const data = series.map(({ describe, open, ...rest }) => {
      return { type: "scatter", hoverinfo: describe ? "none" : "skip", ...rest };
    });
    const drawn = Plotly.react(this.plot, data, layoutWith(layout), CONFIG);
    if (isFirst) {
      for (const [name, handler] of Object.entries(this.#handlers)) this.plot.on(name, handler);
      this.#sizes.observe(this.plot);
    }
    await drawn;
  }

  close() {
    this.#isClosed = true;
    this.#sizes.disconnect();
    if (this.#series) Plotly.purge(this.plot);
  }

  #fit() {
    const { clientWidth: width, clientHeight: height } = this.plot;
    const drawn = this.plot.querySelector("svg").getBoundingClientRect();
    const isOff = Math.abs(drawn.width - width) > 1 || Math.abs(drawn.height - height) > 1;
    if (width && isOff) Plotly.relayout(this.plot, { autosize: true });
  }

  #describe(lines, mouse) {
    this.#tooltip.hidden = !lines;
    if (!lines) return;
    arrange(
      this.#tooltip,
      lines.map((line) => line && el("div", {}, line)),
    );
    const right = innerWidth - this.#tooltip.offsetWidth - 20;
    this.#tooltip.style.left = `${Math.max(0, Math.min(mouse.clientX + 14, right))}px`;
    this.#tooltip.style.top = `${mouse.clientY + 14}px`;
  }
}
