// The job file: which job needs which, and what `gpuladder make` would run, and why.

import { runPath } from "../address.js";
import { ask, keepLoading } from "../api.js";
import { el, update } from "../dom.js";
import { about, count, counted, dollars, duration } from "../format.js";
import { badge, command, empty, problems, prose, scrolling, table, waiting } from "../parts.js";
import { graphOf, standingOf } from "./job_graph.js";

export function showJobs(root, signal) {
  document.title = "Jobs · gpuladder";
  const [heading, body] = [el("div.heading"), el("div", waiting("Looking for what has changed…"))];
  root.append(heading, body);
  let data;

  function showHeading(isBusy) {
    const again = el("button.push", { onclick: () => isBusy || reload(), "aria-disabled": isBusy && "true" }, isBusy ? "Looking…" : "Look again");
    update(heading, el("h1", "Jobs"), data && el("span.muted.wraps", data.folder), again);
  }

  function load() {
    showHeading(true);
    return ask("/jobs", {}, { signal });
  }

  const reload = keepLoading(signal, 60, load, (answer) => {
    // What was stale a minute ago is no answer once the file is broken.
    data = answer.error ? null : answer.data;
    showHeading(false);
    update(body, problems(answer), data && content(data));
    return data?.jobs.some((job) => job.counts.running) ? 10 : undefined;
  });
  // Whoever comes back from an editor wants to see what the edit has touched.
  addEventListener("focus", () => reload(), { signal });
}

function content(data) {
  if (!data.jobs.length) {
    const text = "Start `gpuladder ui` in the checkout that has your `gpuladder.yaml`, or write one to start from:";
    return empty("There is no job file here", text, "gpuladder init");
  }
  return [
    summary(data),
    el("div.card.flush", scrolling("Graph of the jobs", graphOf(data.jobs))),
    el("div.card.flush.stacks.members", table("Jobs", ["Job", "State", "Why", "Would run on", "Run"], data.jobs.map(rowsOf))),
  ];
}

function summary({ jobs, estimatedCost, maxCost }) {
  const stale = jobs.filter((job) => job.counts.stale);
  if (!stale.length) {
    const isDone = jobs.every((job) => standingOf(job) === "up to date");
    return el("p.verdict", isDone ? "Everything is up to date." : "Nothing is stale.");
  }
  const costs = [estimatedCost !== null && about(dollars(estimatedCost)), maxCost !== null && `at most ${dollars(maxCost)}`].filter(Boolean);
  const price = costs.length ? ` To run what is stale costs ${costs.join(", and ")}.` : "";
  const text = `${count(stale.length)} of ${counted(jobs.length, "job")} ${stale.length === 1 ? "is" : "are"} stale.${price}`;
  return el("div.verdict", el("span", text), command("gpuladder make"));
}

function rowsOf(job) {
  const offerOf = ({ offer, pricePerHour, estimatedSeconds }) =>
    [offer, pricePerHour !== null && `${dollars(pricePerHour)}/h`, estimatedSeconds !== null && about(duration(estimatedSeconds))];
  const row = (member, index) =>
    el(
      "tr",
      { id: !index && `job-${job.name}` },
      el("td.name", member.name),
      el("td", badge(member.standing)),
      el("td.wraps", prose(member.reason || member.detail)),
      el("td.muted.wraps", offerOf(member).filter(Boolean).join(" · ")),
      el("td", member.runId && el("a", { href: runPath(member.runId) }, member.runName)),
    );
  const more = Object.values(job.counts).reduce((sum, number) => sum + number) - job.members.length;
  return [job.members.map(row), more > 0 && el("tr", el("td.muted", { colspan: 5 }, `and ${count(more)} more of ${job.name}`))];
}
