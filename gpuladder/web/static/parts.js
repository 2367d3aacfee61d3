// Small pieces that several views have.

import { el } from "./dom.js";

const TONES = {
  good: ["succeeded", "up to date"],
  live: ["queued", "starting", "running", "saving", "stopping"],
  bad: ["failed", "timed-out", "stalled", "lost", "blocked"],
  warn: ["stale", "unknown", "orphan"],
};

export const toneOf = (state) => Object.keys(TONES).find((tone) => TONES[tone].includes(state)) ?? "quiet";

export const badge = (state, title) => el("span.badge", { class: toneOf(state), title }, state);

/** gpuladder's messages put what is to be typed between backticks. */
export const prose = (text) => text.split(/`([^`\n]+)`/).map((part, index) => (index % 2 ? el("code", part) : part));

/** The errors and warnings of these answers, each once. */
export function problems(...answers) {
  const errors = new Set(answers.map((answer) => answer?.error).filter(Boolean));
  const warnings = new Set(answers.flatMap((answer) => answer?.warnings ?? []));
  return el(
    "div.problems",
    [...errors].map((text) => el("p.notice.bad", { role: "alert" }, prose(text))),
    [...warnings].map((text) => el("p.notice.warn", { role: "status" }, prose(text))),
  );
}

export const waiting = (what) => el("p.waiting", { role: "status" }, what);

export const empty = (title, text, line) => el("div.empty", el("h2", title), el("p", prose(text)), line && command(line));

export function command(line) {
  async function copy({ currentTarget: button }) {
    await navigator.clipboard.writeText(line);
    button.classList.add("done");
    setTimeout(() => button.classList.remove("done"), 1500);
  }
  return el("div.command", el("code", line), el("button", { onclick: copy, "aria-label": `Copy ${line}` }, "Copy"));
}

/** A heading that ends in # is over numbers, and loses that sign. A wide table scrolls, also by keyboard. */
export function table(label, headings, rows) {
  const heading = (text) => el("th", { scope: "col", class: text.endsWith("#") && "number" }, text.replace(/#$/, ""));
  return scrolling(label, el("table", el("thead", el("tr", headings.map(heading))), el("tbody", rows)));
}

export const scrolling = (label, content) => el("div.scrolls", { role: "region", tabindex: 0, "aria-label": label }, content);

export const card = (title, ...content) => el("section.card", el("h2", title), content);

export const tile = (label, value, note) =>
  el("div.tile", el("span.label", { title: label }, label), el("strong", value), note && el("span.muted", note));

/** `options` are pairs of a value and its text. */
export function choice(label, options, chosen, onchoose) {
  const option = ([value, text]) => el("option", { value, selected: value === chosen }, text);
  const select = el("select", { "aria-label": label, onchange: ({ target }) => onchoose(target.value) }, options.map(option));
  return el("label.field", el("span", { "aria-hidden": "true" }, label), select);
}

export function toggle(label, checked, onflip) {
  return el("label.field", el("input", { type: "checkbox", checked, onchange: ({ target }) => onflip(target.checked) }), label);
}

/** The key / leads to a view's first one. `onsearch` is called once the typing pauses. */
export function searchBox(label, placeholder, value, signal, onsearch) {
  let timer;
  function oninput({ target }) {
    clearTimeout(timer);
    timer = setTimeout(() => signal.aborted || onsearch(target.value), 200);
  }
  return el("input", { type: "search", "aria-label": label, placeholder, value, oninput, spellcheck: "false" });
}
