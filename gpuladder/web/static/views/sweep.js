// A sweep: one metric against each variable, and the members from best to worst.

import { address, param, runPath, setParams } from "../address.js";
import { ask, keepLoading } from "../api.js";
import { draw, dropUnusedCharts, lineStyle, plain } from "../charts.js";
import { el, update } from "../dom.js";
import { count, counted, dollars, metric, timeOf } from "../format.js";
import { badge, choice, empty, problems, table, toggle, waiting } from "../parts.js";

const MOST_ROWS = 100;
const BEST_COMPARED = 10;
const HIGHER_IS_BETTER = /acc|score|reward|f1|auc|bleu|rouge|precision|recall|iou|psnr|return/i;

export function showSweep(root, signal, name) {
  document.title = `Sweep ${name} · gpuladder`;
  const [top, charts, members] = [el("div", waiting("Reading the sweep…")), el("div.charts"), el("div")];
  root.append(top, charts, members);
  let answer;
  let drawnFrom;

  function change(params) {
    setParams(params);
    reload();
  }

  function show(latest) {
    answer = { ...latest, data: latest.data ?? answer?.data };
    const title = el("h1", `Sweep ${name}`);
    if (!answer.data?.runs.length) {
      const line = `gpuladder run ${name} --each LR=0.1,0.01 -- python3 train.py`;
      const nothing = answer.data ? empty("No sweep has this name", "Start one:", line) : waiting("Reading the sweep…");
      return update(top, el("div.heading", title), problems(answer), !answer.error && nothing);
    }
    const sweep = ranked(answer.data);
    const best = sweep.runs.slice(0, BEST_COMPARED).map((run) => run.runId);
    const label = sweep.runs.length > best.length ? `Compare the best ${best.length}` : "Compare the curves";
    const compare = el("a.button.primary.push", { href: address("/compare", { runs: best.join(",") }) }, label);
    const heading = el("div.heading", title, el("span.muted", counted(sweep.runs.length, "run")), compare);
    update(top, heading, problems(answer), controls(sweep, change), verdict(sweep));
    update(members, memberTable(sweep));
    const from = JSON.stringify([location.search, sweep.variables, sweep.scored.map((run) => [run.runId, run.score])]);
    if (from !== drawnFrom) drawCharts(charts, sweep);
    drawnFrom = from;
    return sweep.runs.length > 1000 ? 5 : undefined;
  }

  const load = () => ask(`/sweeps/${encodeURIComponent(name)}`, { all: param("all") }, { signal });
  const reload = keepLoading(signal, 1, load, show);
}

/** Unless the address says, the metric is a validation loss if there is one, and its name tells which way is better. */
function ranked({ runs, variables, earlier }) {
  const names = [...new Set(runs.flatMap((run) => Object.keys(run.metrics)))].sort();
  const usual = [/val.*loss/i, /loss/i, HIGHER_IS_BETTER, /./].flatMap((pattern) => names.filter((it) => pattern.test(it)));
  const name = names.includes(param("metric")) ? param("metric") : usual[0];
  const best = param("best") || (HIGHER_IS_BETTER.test(name) && !/loss/i.test(name) ? "highest" : "lowest");
  const all = runs.map((run) => ({ ...run, score: Object.hasOwn(run.metrics, name) ? run.metrics[name] : undefined }));
  const hasScore = (run) => typeof run.score === "number";
  const scored = all.filter(hasScore).sort((a, b) => (a.score - b.score) * (best === "highest" ? -1 : 1));
  return { names, name, best, scored, variables, earlier, runs: [...scored, ...all.filter((run) => !hasScore(run))] };
}

function controls({ names, name, best, earlier }, change) {
  const same = (values) => values.map((value) => [value, value]);
  return el(
    "div.toolbar",
    names.length > 0 && [
      choice("Metric", same(names), name, (chosen) => change({ metric: chosen, best: null })),
      choice("Best is", same(["lowest", "highest"]), best, (chosen) => change({ best: chosen })),
      toggle("Log scale", Boolean(param("log")), (on) => change({ log: on && 1 })),
    ],
    earlier > 0 && toggle(`With ${counted(earlier, "earlier run")} of the same values`, Boolean(param("all")), (on) => change({ all: on && 1 })),
  );
}

const valueOf = (run, variable) => (Object.hasOwn(run.env, variable) ? run.env[variable] : "");

function verdict({ scored: [best], name, variables }) {
  if (!best) return empty("No member has a metric yet", "Metrics are found in the files that trainers write. Name any other with `--metrics PATH`.");
  const values = variables.map((variable) => el("code.chip", `${variable}=${valueOf(best, variable)}`));
  const link = el("a", { href: runPath(best.runId) }, best.name);
  return el("p.verdict", el("span", "The best is ", link, `, with ${name} `, el("strong", metric(best.score))), values);
}

function drawCharts(charts, sweep) {
  const variables = sweep.scored.length ? sweep.variables : [];
  while (charts.children.length > variables.length) charts.lastChild.remove();
  dropUnusedCharts();
  variables.forEach((variable, index) => {
    const card = charts.children[index] ?? charts.appendChild(el("figure.card", el("figcaption"), el("div.chart")));
    update(card.firstChild, el("h3", `${sweep.name} against ${variable}`));
    const open = ({ customdata: runId }) => {
      history.pushState(null, "", runPath(runId));
      dispatchEvent(new PopStateEvent("popstate"));
    };
    draw(card.lastChild, () => figure(sweep, variable), open);
  });
}

function figure({ scored, variables }, variable) {
  const { x, xaxis } = axisFor(scored.map((run) => valueOf(run, variable)));
  const describe = (run) => [run.name, ...variables.map((it) => `${it}=${valueOf(run, it)}`), metric(run.score)];
  const points = (from, to, marker) => ({
    x: x.slice(from, to),
    y: scored.slice(from, to).map((run) => run.score),
    customdata: scored.slice(from, to).map((run) => run.runId),
    hovertext: scored.slice(from, to).map((run) => describe(run).map(plain).join("<br>")),
    hoverinfo: "text",
    mode: "markers",
    marker,
  });
  const others = points(1, Infinity, { color: lineStyle(0).color, size: 9, opacity: 0.75 });
  return {
    traces: [others, points(0, 1, { color: lineStyle(1).color, size: 15, symbol: "star" })],
    layout: { hovermode: "closest", xaxis, yaxis: { type: param("log") ? "log" : "linear", minorloglabels: "complete" } },
  };
}

/** Numbers that span a factor of 20 or more, as learning rates do, get a log scale. Texts are spaced evenly. */
function axisFor(values) {
  const distinct = [...new Set(values)].sort();
  const ticktext = distinct.map((text) => plain(text.length > 24 ? `${text.slice(0, 23)}…` : text || "unset"));
  if (distinct.some((text) => !text.trim() || !Number.isFinite(Number(text)))) {
    const places = new Map(distinct.map((text, index) => [text, index]));
    return { x: values.map((text) => places.get(text)), xaxis: { type: "linear", tickvals: [...places.values()], ticktext } };
  }
  const numbers = distinct.map(Number);
  const type = Math.min(...numbers) > 0 && Math.max(...numbers) >= 20 * Math.min(...numbers) ? "log" : "linear";
  return { x: values.map(Number), xaxis: { type, ...(distinct.length <= 8 && { tickvals: numbers, ticktext }) } };
}

function memberTable({ runs, variables, name }) {
  const row = (run) =>
    el(
      "tr",
      { "data-key": run.runId },
      el("td.name", el("a", { href: runPath(run.runId), title: run.runId }, run.name)),
      el("td", badge(run.state)),
      variables.map((variable) => el("td.variable", valueOf(run, variable))),
      el("td.number", metric(run.score)),
      el("td.number.muted", timeOf(run)),
      el("td.number.muted", dollars(run.cost)),
    );
  const headings = ["Name", "State", ...variables, `${name ?? ""}#`, "Time#", "Cost#"];
  return [
    el("div.card.flush", table("Members", headings, runs.slice(0, MOST_ROWS).map(row))),
    runs.length > MOST_ROWS && el("p.muted", `These are the best ${MOST_ROWS} of ${count(runs.length)}. The charts have them all.`),
  ];
}
