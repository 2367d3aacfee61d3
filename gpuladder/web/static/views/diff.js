// What differs between two of the compared runs.

import { param, runPath, setParams } from "../address.js";
import { ask } from "../api.js";
import { el, update } from "../dom.js";
import { metric } from "../format.js";
import { choice, problems, prose, table, waiting } from "../parts.js";

const PARTS = { job: "Job", variables: "Variables", inputs: "Inputs", packages: "Packages", machine: "Machine", metrics: "Metrics" };
const MOST_LINES = 5000;

export function diffPanel(signal) {
  const [heading, body] = [el("div.heading"), el("div")];
  const element = el("section.card.diff", { hidden: true }, heading, body);
  let asked;

  async function load(first, second, pair) {
    update(body, waiting("Comparing…"));
    const answer = await ask(`${runPath(first.runId, "diff")}/${encodeURIComponent(second.runId)}`, {}, { signal });
    const again = answer.error && el("button", { onclick: () => load(first, second, pair) }, "Try again");
    if (pair === asked) update(body, problems(answer), again, answer.data && content(answer.data, first, second));
  }

  function show(runs) {
    element.hidden = runs.length < 2;
    if (element.hidden) return;
    const first = runs.find((run) => run.runId === param("from")) ?? runs[0];
    const second = runs.find((run) => run.runId === param("to")) ?? runs.find((run) => run !== first);
    const options = runs.map((run) => [run.runId, run.label]);
    const chooser = (label, name, run) =>
      choice(label, options, run.runId, (id) => {
        setParams({ [name]: id });
        show(runs);
      });
    update(heading, el("h2", "What differs"), el("div.fields.push", chooser("From", "from", first), chooser("To", "to", second)));
    const pair = [first, second].map((run) => `${run.runId} ${run.state}`).join();
    if (pair !== asked) load(first, second, (asked = pair));
  }

  return { element, show };
}

function content(diff, first, second) {
  const cell = (value) => el("td.wraps", value === null ? el("span.muted", "none") : typeof value === "number" ? metric(value) : value);
  const row = (title) => (it, index) =>
    el("tr", el("th", { scope: "row" }, index ? "" : title), el("td.wraps", el("code", it.name)), cell(it.first), cell(it.second));
  const rows = Object.entries(PARTS).flatMap(([part, title]) => diff[part].map(row(title)));
  const same = Object.keys(PARTS).filter((part) => !diff[part].length);
  if (!diff.patch && !diff.codeNote) same.unshift("code");
  return [
    rows.length > 0 && table("Differences", ["", "", first.label, second.label], rows),
    diff.codeNote && el("p.notice.warn", prose(diff.codeNote)),
    diff.patch && patch(diff),
    same.length > 0 && el("p.muted", `The same in both: ${same.join(", ")}.`),
  ];
}

function patch(diff) {
  const lines = diff.patch.trimEnd().split("\n");
  const kindOf = (line) =>
    /^(diff |index |--- |\+\+\+ )/.test(line) ? "file" : { "+": "added", "-": "removed", "@": "place" }[line[0]];
  const shown = lines.slice(0, MOST_LINES).map((line) => el("span", { class: kindOf(line) }, `${line}\n`));
  const isCut = !diff.isWhole || lines.length > MOST_LINES;
  return [
    el("pre.patch", { tabindex: 0, role: "region", "aria-label": "Patch" }, shown),
    isCut && el("p.muted", prose(`This is the patch's beginning. \`gpuladder diff ${diff.first} ${diff.second}\` prints all of it.`)),
  ];
}
