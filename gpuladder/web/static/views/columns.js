// Which variables and metrics the table of runs has. The browser remembers those that were hidden.

import { el } from "../dom.js";
import { byInterest } from "../format.js";
import { toggle } from "../parts.js";

const hiddenNames = () => new Set(JSON.parse(localStorage.getItem("hidden-columns") ?? "[]"));

export function shownColumns({ variables, metrics }) {
  const hidden = hiddenNames();
  const isShown = (name) => !hidden.has(name);
  return { variables: variables.filter(isShown), metrics: byInterest(metrics).filter(isShown) };
}

export function columnChoice({ variables, metrics }, onchange) {
  const names = [...variables, ...byInterest(metrics)];
  const hidden = hiddenNames();
  const hiddenHere = names.filter((name) => hidden.has(name)).length;

  function flip(name) {
    if (!hidden.delete(name)) hidden.add(name);
    localStorage.setItem("hidden-columns", JSON.stringify([...hidden]));
    onchange();
  }

  const summary = el("summary.button", "Columns", hiddenHere > 0 && el("span.muted", ` ${hiddenHere} hidden`));
  const list = el("div.card", names.map((name) => toggle(name, !hidden.has(name), () => flip(name))));
  return el("details.menu", { hidden: !names.length }, summary, list);
}

function closeMenu(event) {
  const menu = document.querySelector(".menu[open]");
  if (!menu) return;
  if (event.key === "Escape") menu.firstChild.focus();
  if (event.type === "click" ? !menu.contains(event.target) : event.key === "Escape") menu.open = false;
}

addEventListener("click", closeMenu);
addEventListener("keydown", closeMenu);
