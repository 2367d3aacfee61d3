// What bills now, when it expires, and the buttons that change that.

import { act, isBusy } from "../actions.js";
import { burnOf, onMachines } from "../billing.js";
import { el, update } from "../dom.js";
import { counted, dollars, duration, gpus, moment } from "../format.js";
import { badge, empty, problems, prose, table, tile, waiting } from "../parts.js";
import { spendPanel } from "./spend.js";

const HEADINGS = ["Machine", "State", "Owner", "GPU", "An hour#", "So far#", "Expires", ""];

export function showMachines(root, signal) {
  document.title = "Machines and cost · gpuladder";
  const body = el("div", waiting("Asking the clouds…"));
  root.append(el("div.heading", el("h1", "Machines and cost")), body, spendPanel(signal));
  onMachines(signal, (answer) => update(body, problems(answer), answer.data && content(answer.data, Boolean(answer.error))));
}

function content(listing, isIncomplete) {
  const { machines, volumes } = listing;
  if (!machines.length && !volumes.length) {
    const text = "A run rents a machine, and releases it when it ends. To have one to work on, type:";
    return !isIncomplete && empty("Nothing is billing", text, "gpuladder provision work --gpu 24GB+");
  }
  return [
    tiles(listing, isIncomplete),
    machines.length > 0 && el("div.card.flush.stacks", table("Machines", HEADINGS, machines.map(machineRow))),
    volumes.length > 0 && el("div.card.flush", table("Volumes", ["Volume", "Size#", "A month#", "Used by"], volumes.map(volumeRow))),
  ];
}

function tiles(listing, isIncomplete) {
  const { machines, burns } = listing;
  const billing = machines.filter((it) => it.state !== "gone");
  const next = billing.filter((it) => it.secondsLeft !== null).sort((a, b) => a.secondsLeft - b.secondsLeft)[0];
  return el(
    "div.tiles",
    tile(isIncomplete ? "Billing now, at least" : "Billing now", `${dollars(burnOf(listing))}/h`, counted(billing.length, "machine")),
    tile("A day at this rate", dollars(burnOf(listing) * 24)),
    next && tile("Next expiry", timeLeft(next), next.name),
    ...burns
      .filter((burn) => burn.managed + burn.foreign > 0)
      .map((burn) => tile(`All of the ${burn.laneTitle} account`, `${dollars(burn.managed + burn.foreign)}/h`, `the cap is ${dollars(burn.cap)}/h`)),
  );
}

const timeLeft = ({ secondsLeft }) => (secondsLeft > 0 ? `in ${duration(secondsLeft)}` : "expired");

function machineRow(machine) {
  const cell = (label, kind, ...content) => el("td", { "data-label": label, class: kind }, content);
  const nodesUp = machine.nodes > 1 && el("span.muted", ` ${machine.nodesUp} of ${machine.nodes} up`);
  const expiry = machine.expiresAt && [
    el("span", { class: machine.secondsLeft < 3600 && "soon" }, timeLeft(machine)),
    el("span.muted", ` · ${moment(machine.expiresAt)}`),
  ];
  return el(
    "tr",
    { "data-key": `${machine.lane} ${machine.machineId}` },
    cell(null, "name", machine.name, el("span.muted", ` ${machine.lane}`)),
    cell("State", null, badge(machine.state), nodesUp, machine.waiting && el("span.muted", ` ${machine.waiting}`)),
    cell("Owner", null, machine.owner),
    cell("GPU", null, gpus(machine) || "none", machine.interconnect && el("span.muted", ` ${machine.interconnect}`)),
    cell("An hour", "number", dollars(machine.costPerHour)),
    cell("So far", "number", dollars(machine.costSoFar)),
    cell("Expires", null, el("span", expiry)),
    el("td.actions", machine.orphan ? prose(`It has no stack here: \`gpuladder reap --delete ${machine.machineId}\``) : buttons(machine)),
  );
}

function buttons({ name, stack, state, expiresAt, costPerHour, diskCostPerHour }) {
  const target = `/machines/${encodeURIComponent(stack)}`;
  const button = (label, kind, action) =>
    el("button", { class: kind, disabled: isBusy(target), "aria-label": `${label} ${name}`, onclick: () => act({ target, yes: label, ...action() }) }, label);
  const extend = () => ({
    verb: "extend",
    question: `Extend ${name}?`,
    effect: `It bills ${dollars(costPerHour)} an hour${expiresAt ? `, and expires at ${moment(expiresAt)}` : ""}. It is not restarted.`,
    fields: el("label.field", "Hours to add", el("input", { type: "number", name: "hours", value: 24, min: 1, required: true })),
    doing: `Extending ${name}…`,
    outcome: (data) => `${name} now expires at ${moment(data.expiresAt)}.`,
  });
  const stop = () => ({
    verb: "stop",
    question: `Stop ${name}?`,
    effect: `Whatever runs on it ends. Its disk is kept, at ${dollars(diskCostPerHour)} an hour. \`gpuladder resume ${stack}\` starts it again.`,
    doing: `Stopping ${name}…`,
    outcome: () => `${name} is stopped.`,
  });
  const terminate = () => ({
    verb: "terminate",
    question: `Delete ${name} and everything on its disk?`,
    effect: "First its runs' results, commits and edits are saved, and its guard runs. If any of that fails, the machine is left as it is.",
    doing: `Terminating ${name}…`,
    outcome: () => `${name} is gone, and no longer bills.`,
  });
  return el(
    "span.buttons",
    state !== "gone" && button("Extend", null, extend),
    !["gone", "stopped"].includes(state) && button("Stop", null, stop),
    button("Terminate", "risky", terminate),
  );
}

const volumeRow = ({ name, sizeGb, costPerMonth, machines }) =>
  el(
    "tr",
    el("td.name", name),
    el("td.number", `${sizeGb} GB`),
    el("td.number", dollars(costPerMonth)),
    el("td", machines.join(", ")),
  );
