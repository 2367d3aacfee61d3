// The table of runs. The server searches, sorts and pages, so its size does not matter here.

import { address, param, runPath, setParams } from "../address.js";
import { ask, keepLoading } from "../api.js";
import { el, update } from "../dom.js";
import { count, counted, dollars, gpus, metric, moment, timeOf } from "../format.js";
import { badge, choice, empty, problems, scrolling, searchBox, waiting } from "../parts.js";
import { columnChoice, shownColumns } from "./columns.js";
import { MOST_COMPARED } from "./compare.js";

export function showRuns(root, signal) {
  document.title = "Runs · gpuladder";
  const [heading, filters, body] = [el("div.heading", el("h1", "Runs")), el("div.fields"), el("div")];
  const search = searchBox("Search the runs", "Search, or filter: loss<0.5 LR=0.1", param("q"), signal, (q) => change({ q }));
  const toolbar = el("div.toolbar", { hidden: true }, search, filters);
  root.append(heading, toolbar, body);
  update(body, waiting("Reading the runs…"));
  let answer;

  function change(params) {
    setParams({ page: null, ...params });
    reload();
  }

  function choose(ids, isChosen) {
    const others = chosenRuns().filter((id) => !ids.includes(id));
    setParams({ chosen: [...others, ...(isChosen ? ids : [])].slice(0, MOST_COMPARED).join(",") });
    show(answer);
  }

  function show(latest) {
    // A filter that is half typed, or a server that has gone, leaves the rows as they were.
    answer = { ...latest, data: latest.data ?? answer?.data };
    const { data, error } = answer;
    toolbar.hidden = !(data?.total || param("q"));
    if (!data) return update(body, problems(answer), !error && waiting("Reading the runs…"));
    update(heading, el("h1", "Runs"), data.total > 0 && el("span.muted", howMany(data)), sweepLinks(data.sweeps));
    update(filters, stateChoice(data.states, change), columnChoice(data.columns, () => show(answer)), compareButtons(choose));
    const rows = data.rows.length ? [runTable(data, change, choose), pager(data, change)] : !error && nothing(data);
    update(body, problems(answer), rows);
  }

  const query = () => Object.fromEntries(["q", "state", "sort", "page"].map((name) => [name, param(name)]));
  const reload = keepLoading(signal, 1, () => ask("/runs", query(), { signal }), show);
}

const chosenRuns = () => param("chosen").split(",").filter(Boolean);

const howMany = ({ matching, total }) => `${matching < total ? `${count(matching)} of ` : ""}${counted(total, "run")}`;

function nothing({ total }) {
  if (total) return empty("No run matches", "Search by name, id, owner, GPU or variable, or write a test such as `loss<0.5`.");
  const text = "Start one in a git checkout of your code. It appears here with its metrics, and your script needs no edit.";
  return empty("No runs yet", text, "gpuladder run first --gpu 24GB+ -- python3 train.py");
}

function sweepLinks(sweeps) {
  const link = ({ name, runs }) =>
    el("a.chip", { href: `/sweeps/${encodeURIComponent(name)}` }, name, " ", el("span.muted", count(runs)));
  return sweeps.length > 0 && el("nav.sweeps", { "aria-label": "Sweeps" }, el("span.muted", "Sweeps"), sweeps.map(link));
}

function stateChoice(states, change) {
  const names = [...new Set([...Object.keys(states), param("state")])].filter(Boolean).sort();
  const options = [["", "any"], ...names.map((state) => [state, `${state} (${count(states[state] ?? 0)})`])];
  return choice("State", options, param("state"), (state) => change({ state }));
}

function compareButtons(choose) {
  const ids = chosenRuns();
  if (!ids.length) return el("span.muted.push", "Tick runs to compare them");
  return el(
    "span.push.buttons",
    ids.length === MOST_COMPARED && el("span.muted", `${MOST_COMPARED} is the most`),
    el("button", { onclick: () => choose(ids, false) }, "Clear"),
    el("a.button.primary", { href: address("/compare", { runs: ids.join(",") }) }, `Compare ${counted(ids.length, "run")}`),
  );
}

function runTable({ rows, columns: all }, change, choose) {
  const columns = shownColumns(all);
  const chosen = chosenRuns();
  const hasOwners = new Set(rows.map((row) => row.owner)).size > 1;
  const ids = rows.map((row) => row.runId);
  const tick = (label, some, checked) =>
    el("input", { type: "checkbox", "aria-label": label, checked, onchange: () => choose(some, !checked) });
  const heading = (text, key, kind) => sortingHeading(text, key, kind, change);
  const value = (row, key) => (Object.hasOwn(row, key) ? row[key] : undefined);

  const header = el(
    "tr",
    el("th.tick", { scope: "col" }, tick("Choose the first runs", ids, ids.slice(0, MOST_COMPARED).every((id) => chosen.includes(id)))),
    heading("Name", "name", "name"),
    heading("State", "state"),
    columns.variables.map((key) => heading(key, key, "variable")),
    columns.metrics.map((key) => heading(key, key, "number metric")),
    heading("GPU", "gpuType", "after"),
    heading("Time", "seconds", "number"),
    heading("Cost", "cost", "number"),
    hasOwners && heading("Owner", "owner"),
    heading("Started", "startedAt"),
  );
  const line = (row) =>
    el(
      "tr",
      { "data-key": row.runId, class: chosen.includes(row.runId) && "chosen" },
      el("td.tick", tick(`Choose ${row.name}, ${row.runId}`, [row.runId], chosen.includes(row.runId))),
      el("td.name", el("a", { href: runPath(row.runId), title: row.runId }, row.name)),
      el("td", badge(row.state)),
      columns.variables.map((key) => el("td.variable", { title: value(row, key) }, value(row, key))),
      columns.metrics.map((key) => el("td.number", { title: value(row, key) }, metric(value(row, key)))),
      el("td.muted.after", gpus(row)),
      el("td.number.muted", timeOf(row)),
      el("td.number.muted", dollars(row.cost)),
      hasOwners && el("td.muted", row.owner),
      el("td.muted", moment(row.startedAt)),
    );
  const table = el("table.runs", el("thead", header), el("tbody", { onkeydown: moveByArrows }, rows.map(line)));
  return el("div.card.flush", scrolling("Runs", table));
}

/** It goes from lowest first to highest first, and then back to the newest first. */
function sortingHeading(text, key, kind, change) {
  const place = [key, `-${key}`].indexOf(param("sort"));
  const button = el("button", { title: text, onclick: () => change({ sort: [key, `-${key}`, null][place + 1] }) }, text);
  return el("th", { scope: "col", class: kind, "aria-sort": ["ascending", "descending"][place] }, button);
}

function moveByArrows(event) {
  const cell = event.target.closest("td");
  const row = { ArrowDown: cell.parentNode.nextSibling, ArrowUp: cell.parentNode.previousSibling }[event.key];
  if (!row) return;
  event.preventDefault();
  row.cells[cell.cellIndex].querySelector("a, input").focus();
}

function pager({ page, pages, columns }, change) {
  const button = (text, to) => el("button", { disabled: to < 1 || to > pages, onclick: () => change({ page: to }) }, text);
  return el(
    "div.pager",
    columns.leftOut > 0 && el("span.muted", `${counted(columns.leftOut, "rarer column")} left out. A run's own page has them all.`),
    pages > 1 && [button("Previous", page - 1), el("span.muted", `Page ${count(page)} of ${count(pages)}`), button("Next", page + 1)],
  );
}
