// What bills now. Every view has the sum in its header, so the list of machines is asked for in one place.

import { ask, keepLoading } from "./api.js";
import { update } from "./dom.js";
import { dollars } from "./format.js";

const HOURS_IN_A_MONTH = 730;
const listeners = new Set();
let latest;

/** In dollars an hour, with the disks of stopped machines and the volumes. */
export const burnOf = ({ machines, volumes }) =>
  machines.reduce((sum, it) => sum + it.costPerHour, 0) +
  volumes.reduce((sum, it) => sum + it.costPerMonth / HOURS_IN_A_MONTH, 0);

function show(answer) {
  latest = answer;
  const link = document.getElementById("billing");
  const burn = answer.data ? burnOf(answer.data) : 0;
  link.hidden = false;
  link.className = `badge ${answer.error ? "bad" : burn ? "warn" : "quiet"}`;
  update(link, answer.error ? "billing unknown" : burn ? `${dollars(burn)}/h` : "nothing bills");
  for (const listener of listeners) listener(answer);
  return listeners.size ? 15 : 60;
}

let reload;

/** Called once the first view has been asked for, which a slow cloud must not hold up. */
export function watchBilling() {
  reload ??= keepLoading(new AbortController().signal, 60, () => ask("/machines"), show);
}

/** Tells the listener of the machines now and after each change, until the view is left. */
export function onMachines(signal, listener) {
  listeners.add(listener);
  signal.addEventListener("abort", () => listeners.delete(listener));
  addEventListener("action-began", () => latest && listener(latest), { signal });
  if (latest) listener(latest);
  (reload ?? watchBilling)();
}

addEventListener("action-ended", () => reload?.());
