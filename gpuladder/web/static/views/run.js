// One run: its heading, and one of four tabs.

import { act, isBusy } from "../actions.js";
import { runPath } from "../address.js";
import { keepLoading } from "../api.js";
import { curveGrid } from "../curves.js";
import { el, update } from "../dom.js";
import { byInterest, dollars, gpus, LIVE_STATES, metric, moment, timeOf } from "../format.js";
import { runLoader } from "../live_run.js";
import { badge, command, empty, problems, prose, tile, waiting } from "../parts.js";
import { showLog } from "./log.js";
import { showOrigin } from "./origin.js";
import { showOutputs } from "./outputs.js";

// Each fills its element, and may return a function that is told of the run whenever that has been loaded.
const TABS = new Map([
  ["", { title: "Curves", show: showCurves }],
  ["log", { title: "Log", show: showLog }],
  ["outputs", { title: "Outputs", show: showOutputs }],
  ["origin", { title: "Origin", show: showOrigin }],
]);

export function showRun(root, signal, ref, asked = "") {
  const tab = TABS.has(asked) ? asked : "";
  const [top, body] = [el("div", waiting("Reading the run…")), el("div")];
  root.append(top, body);
  let tell;

  keepLoading(signal, 0.5, runLoader(ref, signal), (answer) => {
    const run = answer.data;
    update(top, run && heading(run), problems(answer), run && tabs(run, tab));
    if (!run) return 5;
    if (!tell) {
      // A name stands for whichever run is its latest, and this page is of one run.
      history.replaceState(null, "", runPath(run.runId, tab) + location.search);
      tell = TABS.get(tab).show(body, signal, run) ?? (() => {});
    }
    document.title = `${run.name}, ${run.state} · gpuladder`;
    tell(run);
    return run.isSettled ? Infinity : undefined;
  });
}

function heading(run) {
  const facts = [run.owner, moment(run.startedAt ?? run.createdAt), timeOf(run), gpus(run), run.interconnect, dollars(run.cost)];
  if (Number.isInteger(run.failedNode)) facts.push(`node ${run.failedNode} failed first`);
  return el(
    "div",
    el(
      "div.heading",
      el("h1", run.name),
      badge(run.state),
      LIVE_STATES.includes(run.state) && cancelButton(run),
      el("div.push.buttons", command(`gpuladder rerun ${run.runId}`)),
    ),
    el("p.facts", facts.filter(Boolean).map((fact) => el("span", fact))),
    run.detail && el("p.notice.warn", prose(run.detail)),
  );
}

function cancelButton({ runId, name }) {
  const target = runPath(runId);
  const onclick = () =>
    act({
      target,
      verb: "cancel",
      question: `Cancel ${name}?`,
      effect: `This ends the command of the run ${runId}, and all its processes. What it has written so far is saved.`,
      yes: "Cancel the run",
      doing: `Cancelling ${name}…`,
      outcome: ({ state, detail }) => `${name} is ${state}${detail ? `: ${detail}` : "."}`,
    });
  return el("button.risky", { onclick, disabled: isBusy(target) }, "Cancel");
}

function tabs(run, chosen) {
  const link = ([tab, { title }]) => el("a", { href: runPath(run.runId, tab), "aria-current": tab === chosen && "page" }, title);
  return el("nav.tabs", { "aria-label": "Parts of the run" }, [...TABS].map(link));
}

function showCurves(root, signal) {
  const [summary, grid] = [el("div"), curveGrid(signal)];
  root.append(summary, grid.element);
  return (run) => {
    // One point makes no curve.
    const curves = Object.fromEntries(Object.entries(run.curves).filter(([, points]) => points.length > 1));
    const single = byInterest(Object.keys(run.metrics)).filter((name) => !Object.hasOwn(curves, name));
    const variables = Object.entries(run.env).map(([name, value]) => el("code.chip", { title: value }, `${name}=${value}`));
    update(
      summary,
      problems({ warnings: Object.entries(run.unread).map(([path, why]) => `${path} could not all be read: ${why}.`) }),
      variables.length > 0 && el("p.chips", variables),
      single.length > 0 && el("div.tiles", single.map((name) => tile(name, metric(run.metrics[name])))),
      !Object.keys(run.metrics).length && noMetrics(run),
    );
    grid.show([{ ...run, curves, label: run.name, colour: 0 }]);
  };
}

function noMetrics({ name, state }) {
  const text =
    "The files of Hugging Face's Trainer, Lightning and TensorBoard are found by themselves, and so are such as " +
    "`metrics.csv` and `metrics.jsonl`. Name any other:";
  const title = LIVE_STATES.includes(state) ? "No metrics yet" : "This run wrote no metrics";
  return empty(title, text, `gpuladder run ${name} --metrics scores.csv -- python3 train.py`);
}
