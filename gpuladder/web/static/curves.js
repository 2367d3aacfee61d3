// A chart for each metric, with a line for each run. Smoothing, the scale and the filter are in the address.

import { param, setParams } from "./address.js";
import { draw, dropUnusedCharts, lineStyle, plain } from "./charts.js";
import { el, update } from "./dom.js";
import { byInterest, metric } from "./format.js";
import { searchBox, toggle } from "./parts.js";
import { smoothed } from "./smoothing.js";

/** Returns the element, and `show`, which takes runs that each have a `label`, a `colour` number and curves. */
export function curveGrid(signal, onchange) {
  const grid = el("div.charts");
  const nothing = el("p.muted", { hidden: true }, "No metric has that in its name.");
  const cards = new Map();
  let runs = [];
  let drawnFrom;

  function change(params) {
    setParams(params);
    show(runs);
    onchange?.();
  }

  const amount = el("output");
  const slider = el("input", { type: "range", min: 0, max: 0.99, step: 0.01, value: smoothing(), "aria-label": "Smoothing" });
  slider.oninput = () => change({ smooth: Number(slider.value) || null });
  const controls = el(
    "div.toolbar",
    searchBox("Filter the metrics", "Filter the metrics", param("metric"), signal, (text) => change({ metric: text })),
    el("label.field", "Smoothing", slider, amount),
    toggle("Log scale", Boolean(param("log")), (on) => change({ log: on && 1 })),
  );

  function show(latest) {
    runs = latest;
    const from = JSON.stringify([runs.map((run) => [run.label, run.colour, run.stamp]), location.search]);
    if (from === drawnFrom) return;
    drawnFrom = from;
    amount.value = smoothing().toFixed(2);
    const every = ["curves", "machineCurves"].flatMap((kind) => namesIn(runs, kind).map((name) => [kind, name]));
    const wanted = every.filter(([, name]) => name.toLowerCase().includes(param("metric").toLowerCase()));
    const shown = wanted.map(([kind, name]) => {
      const key = `${kind} ${name}`;
      if (!cards.has(key)) cards.set(key, el("figure.card", el("figcaption"), el("div.chart")));
      fill(cards.get(key), runs, kind, name);
      return cards.get(key);
    });
    if (shown.length !== grid.children.length || shown.some((it, index) => it !== grid.children[index])) {
      grid.replaceChildren(...shown);
      for (const [key, card] of cards) if (!shown.includes(card)) cards.delete(key);
      dropUnusedCharts();
    }
    controls.hidden = !every.length;
    nothing.hidden = !every.length || shown.length > 0;
  }

  controls.hidden = true;
  return { element: el("div", controls, grid, nothing), show };
}

const smoothing = () => Math.min(0.99, Math.max(0, Number(param("smooth")) || 0));

const namesIn = (runs, kind) => byInterest(new Set(runs.flatMap((run) => Object.keys(run[kind]))));

function fill(card, runs, kind, name) {
  const having = runs.filter((run) => Object.hasOwn(run[kind], name) && run[kind][name].length);
  const values = having.flatMap((run) => run[kind][name].map(([, value]) => value));
  const isByStep = kind === "curves";
  const isLog = isByStep && Boolean(param("log"));
  const rangemode = isByStep ? "normal" : values.some(Boolean) ? "tozero" : "nonnegative";
  const notes = [
    isByStep ? "by step" : "by minute",
    values.includes(null) && "× marks NaN",
    isLog && values.some((value) => value !== null && value <= 0) && "values ≤ 0 are left out",
  ];
  const last = runs.length === 1 && values.length > 0 && el("strong", metric(values.at(-1)));
  update(card.firstChild, el("h3", { title: name }, name), el("span.muted", notes.filter(Boolean).join(" · ")), last);
  draw(card.lastChild, () => ({
    traces: having.flatMap((run) => tracesOf(run, run[kind][name], isByStep)),
    layout: {
      hovermode: "x unified",
      xaxis: { type: "linear", exponentformat: "SI", hoverformat: ",.2~f", showgrid: false },
      yaxis: { type: isLog ? "log" : "linear", hoverformat: ".5~g", minorloglabels: "complete", rangemode },
      yaxis2: { overlaying: "y", range: [0, 1], visible: false, fixedrange: true },
    },
  }));
}

function tracesOf(run, points, isByStep) {
  const x = points.map(([step]) => (isByStep ? step : step / 60));
  const y = points.map(([, value]) => value);
  const style = lineStyle(run.colour);
  const line = { x, y, name: plain(run.label), mode: points.length < 20 ? "lines+markers" : "lines", line: { ...style, width: 1.7 } };
  const gaps = x.filter((_, index) => y[index] === null);
  const marks = { x: gaps, y: gaps.map(() => 0.96), yaxis: "y2", mode: "markers", hoverinfo: "skip" };
  const isSmoothed = isByStep && smoothing() > 0;
  return [
    isSmoothed && { ...line, mode: "lines", opacity: 0.22, hoverinfo: "skip" },
    isSmoothed ? { ...line, y: smoothed(y, smoothing()) } : line,
    gaps.length > 0 && { ...marks, marker: { symbol: "x", size: 7, color: style.color } },
  ].filter(Boolean);
}
