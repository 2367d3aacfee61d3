// Where a run came from, where its time and money went, and how to have it again.

import { runPath } from "../address.js";
import { ask, keepLoading } from "../api.js";
import { el, update } from "../dom.js";
import { bytes, counted, dollars, duration, gpus, moment } from "../format.js";
import { card, command, problems, table, waiting } from "../parts.js";

export function showOrigin(root, signal, firstKnown) {
  let run = firstKnown;
  let details;
  update(root, waiting("Reading the record…"));
  keepLoading(signal, 30, () => ask(runPath(run.runId, "details"), {}, { signal }), (answer) => {
    details = answer.data ?? details;
    update(root, problems(answer), details && cards(details));
    return run.isSettled && !answer.error ? Infinity : undefined;
  });
  return (latest) => (run = latest);
}

const cards = (run) =>
  el("div.columns", el("div", code(run), variables(run), inputs(run), again(run)), el("div", phases(run), machine(run), packages(run)));

function pairs(entries) {
  const given = entries.filter(([, value]) => value || value === 0);
  return el("dl", given.map(([name, value]) => [el("dt", name), el("dd", value)]));
}

const mono = (text) => text && el("code", text);

function code(run) {
  const edits = run.tree ? ["with uncommitted edits, as the tree ", mono(run.tree.slice(0, 12))] : "none";
  return card(
    "Code",
    pairs([
      ["Command", run.command && el("pre", run.command)],
      ["Commit", mono(run.commit)],
      ["Branch", run.branch],
      ["Edits", (run.commit || run.tree) && edits],
      ["Submitted", `${moment(run.createdAt)} by ${run.owner}`],
      ["Exit code", run.exitCode],
    ]),
  );
}

function variables({ env, secrets }) {
  const given = Object.entries(env).map(([name, value]) => [name, el("code", value)]);
  const hidden = secrets.map((name) => [name, el("span.muted", "a secret, which is not recorded")]);
  return given.length + hidden.length > 0 && card("Variables", pairs([...given, ...hidden]));
}

function inputs(run) {
  const row = ({ path, source, kind, revision, files, size }) =>
    el(
      "tr",
      el("td", mono(path)),
      el("td.wraps", kind === "run" && revision ? el("a", { href: runPath(revision) }, source) : [source, " ", mono(revision.slice(0, 12))]),
      el("td.number", counted(files, "file"), size >= 0 && `, ${bytes(size)}`),
    );
  return run.inputs.length > 0 && card("Inputs", table("Inputs", ["Path", "From", "Size#"], run.inputs.map(row)));
}

const again = ({ runId }) =>
  card(
    "To have it again",
    el("p.muted", "Repeat it, with the recorded code, inputs and package versions:"),
    command(`gpuladder rerun ${runId}`),
    el("p.muted", "Fetch its outputs, or its exact source:"),
    command(`gpuladder pull ${runId}`),
    command(`gpuladder pull ${runId} --code`),
  );

function phases(run) {
  const longest = Math.max(...run.phases.map((phase) => phase.seconds ?? 0), 1e-9);
  const row = ({ name, seconds, cost }) =>
    el(
      "tr",
      el("td", name),
      el("td.share", el("div.bar", { style: `width: ${(100 * (seconds ?? 0)) / longest}%` })),
      el("td.number", duration(seconds)),
      el("td.number", dollars(cost)),
    );
  return run.phases.length > 0 && card("Time and money", table("Phases", ["Phase", "", "Time#", "Cost#"], run.phases.map(row)));
}

const machine = (run) =>
  card(
    "Machine",
    pairs([
      ["GPU", gpus(run) || "none"],
      ["Interconnect", run.interconnect],
      ["Cluster", run.cluster],
      ["Rung", run.machine],
      ["Attempts", run.attempts],
      ["Image", mono(run.image)],
      ["Driver", run.environment?.driver],
      ["CUDA", run.environment?.cuda],
    ]),
  );

function packages({ environment }) {
  if (!environment) return null;
  const group = (noun, versions) =>
    Object.keys(versions).length > 0 &&
    el("details", el("summary", counted(Object.keys(versions).length, noun)), pairs(Object.entries(versions)));
  return card(
    "Environment",
    pairs([
      ["Python", environment.python],
      ["Installed from", environment.installedFrom.join(", ")],
    ]),
    group("Python package", environment.packages),
    group("conda package", environment.condaPackages),
    group("apt package", environment.aptPackages),
  );
}
