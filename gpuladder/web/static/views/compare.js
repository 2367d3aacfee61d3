// Several runs: their curves over each other, and the diff of any two.

import { param, runPath } from "../address.js";
import { keepLoading } from "../api.js";
import { lineStyle } from "../charts.js";
import { curveGrid } from "../curves.js";
import { el, update } from "../dom.js";
import { byInterest, counted, dollars, metric, timeOf } from "../format.js";
import { runLoader } from "../live_run.js";
import { badge, empty, problems, scrolling, waiting } from "../parts.js";
import { diffPanel } from "./diff.js";

export const MOST_COMPARED = 20;
const MOST_METRICS = 8;

export function showCompare(root, signal) {
  document.title = "Compare · gpuladder";
  const asked = [...new Set(param("runs").split(",").filter(Boolean))];
  const ids = asked.slice(0, MOST_COMPARED);
  root.append(el("div.heading", el("h1", "Compare"), el("span.muted", counted(ids.length, "run"))));
  if (!ids.length) {
    root.append(empty("No runs are chosen", "Tick some in the table of runs. In a terminal, type:", "gpuladder diff RUN RUN"));
    return;
  }
  const [legend, grid, diff] = [el("div", waiting("Reading the runs…")), curveGrid(signal, () => show(answers)), diffPanel(signal)];
  const loaders = ids.map((id) => runLoader(id, signal));
  const tooMany = asked.length > ids.length && { warnings: [`Only the first ${MOST_COMPARED} runs are compared.`] };
  const hidden = new Set();
  let answers;
  root.append(legend, grid.element, diff.element);

  function show(latest) {
    answers = latest;
    const runs = labelled(answers.map((answer, colour) => answer.data && { ...answer.data, colour }).filter(Boolean));
    const flip = ({ runId }) => {
      if (!hidden.delete(runId)) hidden.add(runId);
      show(answers);
    };
    update(legend, problems(...answers, tooMany || null), runs.length > 0 && legendTable(runs, hidden, flip));
    grid.show(runs.filter((run) => !hidden.has(run.runId)));
    diff.show(runs);
    return answers.every(({ data }) => data?.isSettled) ? Infinity : undefined;
  }

  keepLoading(signal, 0.5, () => Promise.all(loaders.map((load) => load())), show);
}

/** Runs of one name are told apart by the end of their ids. */
function labelled(runs) {
  const isShared = (run) => runs.some((other) => other !== run && other.name === run.name);
  return runs.map((run) => ({ ...run, label: isShared(run) ? `${run.name} ${run.runId.slice(-6)}` : run.name }));
}

const own = (values, name) => (Object.hasOwn(values, name) ? values[name] : undefined);

function legendTable(runs, hidden, flip) {
  const namesOf = (kind) => [...new Set(runs.flatMap((run) => Object.keys(run[kind])))].sort();
  const variables = namesOf("env").filter((name) => new Set(runs.map((run) => own(run.env, name))).size > 1);
  const isWanted = (name) => name.toLowerCase().includes(param("metric").toLowerCase());
  const metrics = byInterest(namesOf("metrics")).filter(isWanted).slice(0, MOST_METRICS);
  const heading = (kind) => (text) => el("th", { scope: "col", class: kind }, text);
  const row = (run) => {
    const { color, dash } = lineStyle(run.colour);
    const tick = { type: "checkbox", checked: !hidden.has(run.runId), onchange: () => flip(run), "aria-label": `Draw ${run.label}` };
    const swatch = el("span.swatch", { style: `border-top: 3px ${dash === "dot" ? "dotted" : "solid"} ${color}` });
    return el(
      "tr",
      el("td.tick", el("input", tick)),
      el("td.name", swatch, el("a", { href: runPath(run.runId), title: run.runId }, run.label)),
      el("td", badge(run.state)),
      variables.map((name) => el("td.variable", own(run.env, name))),
      metrics.map((name) => el("td.number", metric(own(run.metrics, name)))),
      el("td.number.muted", timeOf(run)),
      el("td.number.muted", dollars(run.cost)),
    );
  };
  const headings = [
    el("td.tick"),
    ["Name", "State"].map(heading()),
    variables.map(heading("variable")),
    metrics.map(heading("number metric")),
    ["Time", "Cost"].map(heading("number")),
  ];
  return el("div.card.flush", scrolling("Compared runs", el("table", el("thead", el("tr", headings)), el("tbody", runs.map(row)))));
}
