// Lays the jobs out from left to right, each in the column after the last of those that it needs.

import { el } from "../dom.js";
import { count } from "../format.js";
import { badge, toneOf } from "../parts.js";

const [WIDTH, HEIGHT, GAP_X, GAP_Y, EDGE] = [260, 92, 64, 20, 24];

export const standingOf = ({ counts }) => ["running", "stale", "blocked", "up to date"].find((it) => counts[it]);

/** Each job comes after those that it needs. */
export function graphOf(jobs) {
  const places = new Map();
  const taken = new Set();
  for (const { name, needs } of jobs) {
    const before = needs.map((need) => places.get(need));
    const column = Math.max(-1, ...before.map((it) => it.column)) + 1;
    let row = before.length ? Math.min(...before.map((it) => it.row)) : 0;
    while (taken.has(`${column} ${row}`)) row += 1;
    taken.add(`${column} ${row}`);
    places.set(name, { column, row, x: EDGE + column * (WIDTH + GAP_X), y: EDGE + row * (HEIGHT + GAP_Y) });
  }
  const width = Math.max(...[...places.values()].map((it) => it.x)) + WIDTH + EDGE;
  const height = Math.max(...[...places.values()].map((it) => it.y)) + HEIGHT + EDGE;
  const arrows = jobs.flatMap(({ name, needs }) => needs.map((need) => arrow(places.get(need), places.get(name))));
  return el(
    "div.graph",
    { style: `width: ${width}px; height: ${height}px` },
    el("svg", { width, height, "aria-hidden": "true" }, arrows),
    jobs.map((job) => box(job, places.get(job.name))),
  );
}

/** One that skips a column runs in the gap between two rows, so that it passes behind no other job. */
function arrow(from, to) {
  const [startX, startY, endX, endY] = [from.x + WIDTH, from.y + HEIGHT / 2, to.x - 2, to.y + HEIGHT / 2];
  const bend = (x, y, toY) => `C${x + GAP_X / 2},${y} ${x + GAP_X / 2},${toY} ${x + GAP_X - 10},${toY}`;
  const gap = from.y + HEIGHT + GAP_Y / 2;
  const middle =
    to.column - from.column > 1
      ? `${bend(startX, startY, gap)} H${to.x - GAP_X} ${bend(to.x - GAP_X, gap, endY)}`
      : bend(startX, startY, endY);
  return el("path", { d: `M${startX},${startY} ${middle} H${endX} m-6,-4 l6,4 l-6,4` });
}

function box(job, { x, y }) {
  const standing = standingOf(job);
  const total = Object.values(job.counts).reduce((sum, number) => sum + number);
  const reason = job.members.find((it) => it.standing === standing)?.reason;
  const style = `left: ${x}px; top: ${y}px; width: ${WIDTH}px; height: ${HEIGHT}px`;
  const onclick = () => document.getElementById(`job-${job.name}`).scrollIntoView({ block: "center" });
  return el(
    "button.job",
    { style, onclick, class: toneOf(standing), title: reason },
    el("span.title", el("strong", job.name), total > 1 && el("span.muted", `${count(job.counts[standing])} of ${count(total)}`), badge(standing)),
    el("span.reason", reason),
    job.needs.length > 0 && el("span.unseen", `It needs ${job.needs.join(", ")}.`),
  );
}
