// Shows the view that the address names. A view fills the element that it is given, until its signal is aborted.

import { watchBilling } from "./billing.js";
import { dropUnusedCharts } from "./charts.js";
import { el } from "./dom.js";
import { showCompare } from "./views/compare.js";
import { showJobs } from "./views/jobs.js";
import { showMachines } from "./views/machines.js";
import { showRun } from "./views/run.js";
import { showRuns } from "./views/runs.js";
import { showSweep } from "./views/sweep.js";

const VIEWS = { "": showRuns, runs: showRun, compare: showCompare, sweeps: showSweep, jobs: showJobs, machines: showMachines };
const main = document.getElementById("view");
let leaving = new AbortController();
let shownAt;

function show() {
  leaving.abort();
  leaving = new AbortController();
  shownAt = location.pathname;
  const [view, ...rest] = location.pathname.slice(1).split("/").map(decodeURIComponent);
  const section = ["jobs", "machines"].includes(view) ? `/${view}` : "/";
  for (const link of document.querySelectorAll(".top nav a")) {
    link.ariaCurrent = link.pathname === section ? "page" : null;
  }
  main.replaceChildren(el("div"));
  dropUnusedCharts();
  VIEWS[view](main.firstChild, leaving.signal, ...rest);
}

addEventListener("click", (event) => {
  const link = event.target.closest("a[href]:not([download], .skip)");
  if (!link || event.defaultPrevented || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
  event.preventDefault();
  // The link to the runs leads back to the table as it was left.
  if (location.pathname === "/") document.querySelector(".top nav a").search = location.search;
  if (link.href !== location.href) history.pushState(null, "", link.href);
  show();
  scrollTo(0, 0);
  main.focus({ preventScroll: true });
});

// The link that skips to the content changes the address too.
addEventListener("popstate", () => (location.hash && location.pathname === shownAt) || show());

addEventListener("keydown", (event) => {
  const box = main.querySelector("input[type=search]");
  if (event.key === "/" && box && !event.target.closest("input:not([type=checkbox]), select, dialog")) {
    event.preventDefault();
    box.focus();
  }
});

show();
setTimeout(watchBilling, 1000);
