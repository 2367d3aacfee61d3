// What the machines have cost: by day, by name and by person.

import { param, setParams } from "../address.js";
import { ask, keepLoading } from "../api.js";
import { draw, lineStyle } from "../charts.js";
import { el, update } from "../dom.js";
import { about, count, dollars } from "../format.js";
import { card, choice, problems, table, waiting } from "../parts.js";

const DAY = 86400e3;
const PERIODS = ["7", "30", "90", "365"];
const MOST_ROWS = 15;

export function spendPanel(signal) {
  const [heading, notices, tables] = [el("div.heading.section"), el("div", waiting("Adding up…")), el("div")];
  const [chart, figures] = [el("div.chart"), el("details")];
  const byDay = el("figure.card", { hidden: true }, el("figcaption", el("h3", "By day"), el("span.muted", "in UTC")), chart, figures);

  function showHeading(report) {
    const options = PERIODS.map((days) => [days, `the last ${days} days`]);
    const period = choice("Period", options, String(periodDays()), (days) => {
      setParams({ days });
      reload();
    });
    const total = report && el("span.muted", report.estimated ? about(dollars(report.total)) : dollars(report.total));
    update(heading, el("h2", "Spend"), total, el("span.push", period));
  }

  function show(answers) {
    const [days, names, owners] = answers.map((answer) => answer.data);
    const isSure = answers.every((answer) => !answer.error && !answer.warnings.length);
    showHeading(days);
    update(notices, problems(...answers), isSure && !days.rows.length && el("p.muted", "No machine has cost anything in this period."));
    byDay.hidden = !days?.rows.length;
    if (!byDay.hidden) {
      draw(chart, () => figureOf(days));
      update(figures, el("summary", "As a table"), shares("Day", days.rows.toReversed(), Infinity));
    }
    const part = (title, label, report) => report?.rows.length > 0 && card(title, shares(label, report.rows, MOST_ROWS));
    update(tables, el("div.columns", part("By name", "Name", names), part("By person", "Person", owners)));
  }

  // One after the other, since each asks the clouds.
  async function load() {
    const answers = [];
    for (const by of ["day", "name", "owner"]) answers.push(await ask(`/cost/${by}`, { since: dates()[0] }, { signal }));
    return answers;
  }

  const reload = keepLoading(signal, 120, load, show);
  addEventListener("action-ended", () => reload(), { signal });
  showHeading();
  return el("section", heading, notices, byDay, tables);
}

const periodDays = () => Number(PERIODS.includes(param("days")) ? param("days") : 7);

/** Of the period, up to today. */
const dates = () =>
  Array.from({ length: periodDays() }, (_, back) => new Date(Date.now() - back * DAY).toISOString().slice(0, 10)).reverse();

function figureOf({ rows }) {
  const spent = new Map(rows.map((row) => [row.key, row.dollars]));
  const [x, y] = [dates(), dates().map((day) => spent.get(day) ?? 0)];
  return {
    traces: [{ type: "bar", x, y, marker: { color: lineStyle(0).color }, hovertemplate: "%{x|%b %-d}: $%{y:,.2f}<extra></extra>" }],
    layout: {
      bargap: 0.35,
      xaxis: { type: "date", tickformat: "%b %-d", showgrid: false, fixedrange: true, ...(x.length <= 7 && { dtick: DAY }) },
      yaxis: { type: "linear", tickformat: "$,.2f", fixedrange: true, range: [0, Math.max(0.1, ...y) * 1.08] },
    },
  };
}

function shares(label, rows, most) {
  const highest = rows.reduce((high, row) => Math.max(high, row.dollars), 1e-9);
  const rest = rows.slice(most);
  const sum = (field) => rest.reduce((total, row) => total + row[field], 0);
  const others = rest.length > 0 && { key: `${count(rest.length)} others`, hours: sum("hours"), dollars: sum("dollars") };
  const line = (row) =>
    el(
      "tr",
      el("td.wraps", row.key),
      el("td.share", row !== others && el("div.bar", { style: `width: ${(100 * row.dollars) / highest}%` })),
      el("td.number.muted", row.hours.toFixed(2)),
      el("td.number", dollars(row.dollars)),
    );
  return table(`Spend by ${label.toLowerCase()}`, [label, "", "Hours#", "Cost#"], [...rows.slice(0, most), others].filter(Boolean).map(line));
}
