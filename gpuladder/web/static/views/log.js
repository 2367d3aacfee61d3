// A run's log. Only a window of it is ever here: its end, which grows, or the part at the offset in the address.

import { param, runPath, setParams } from "../address.js";
import { ask, keepLoading } from "../api.js";
import { el, update } from "../dom.js";
import { bytes } from "../format.js";
import { choice, problems, searchBox, waiting } from "../parts.js";
import { asOnATerminal, highlighted } from "../terminal_text.js";
import { logSearch } from "./log_search.js";

const WINDOW_BYTES = 64 * 1024;
const MOST_CHARACTERS = 256 * 1024;

export function showLog(root, signal, firstKnown) {
  let run = firstKnown;
  // The windows that are shown, each of which goes on from the one before.
  let windows = [];
  let hasEnded = false;
  const path = runPath(run.runId, "log");
  const [controls, notices] = [el("div.fields"), el("div", waiting("Reading the log…"))];
  const text = el("pre.log", { tabindex: 0, role: "region", "aria-label": "Log", hidden: true });
  const search = logSearch(path, signal, (offset) => goTo({ at: Math.max(0, offset - 2000), match: offset }));
  const box = searchBox("Search the log", "Search the whole log", param("q"), signal, (q) => {
    setParams({ q, match: null });
    search.start();
    paint();
  });
  root.append(el("div.toolbar", box, controls), notices, search.element, text);
  search.start();

  function goTo(params) {
    setParams({ at: null, match: null, ...params });
    windows = [];
    reload();
  }

  async function load() {
    const last = windows.at(-1);
    // It is read before the log, so that the last lines of a run that has ended are not missed.
    const wasSettled = run.isSettled;
    const goesOn = last && !param("at") && last.size - last.end < MOST_CHARACTERS;
    const query = { attempt: param("attempt"), node: param("node"), at: param("at"), after: goesOn ? last.end : null };
    const answer = await ask(path, query, { signal });
    const isAnotherAttempt = goesOn && answer.data && answer.data.attempt !== last.attempt;
    return isAnotherAttempt ? { ...(await ask(path, { node: param("node") }, { signal })), wasSettled } : { ...answer, goesOn, wasSettled };
  }

  function show(answer) {
    const { data } = answer;
    update(notices, problems(answer));
    if (!data) return 5;
    const isNew = !windows.length;
    const wasAtTheEnd = isNew || text.scrollHeight - text.scrollTop - text.clientHeight < 40;
    hasEnded = answer.wasSettled;
    windows = answer.goesOn ? [...windows.filter((it) => it.text), data] : [data];
    // Lines are not taken away from under somebody who has scrolled up to read them, unless they are far too many.
    trim(windows, MOST_CHARACTERS * (wasAtTheEnd ? 1 : 8));
    text.hidden = false;
    const isBeingCopied = !getSelection().isCollapsed && text.contains(getSelection().anchorNode);
    if (isNew || hasEnded || !isBeingCopied) paint();
    search.grow(data.size);
    update(controls, buttons(windows[0].start, data, run.nodes, goTo, () => search.start()));
    if (!param("at") && wasAtTheEnd) text.scrollTop = text.scrollHeight;
    else if (isNew) scrollToTheMatch(text, data);
    // The first window may come before the login to its machine has been made.
    if (!param("at") && ((isNew && !hasEnded) || (data.text && data.end < data.size))) return 0.5;
    return hasEnded ? Infinity : data.isStreaming && !param("at") ? 0.5 : 3;
  }

  function paint() {
    const whole = asOnATerminal(windows.map((it) => it.text).join(""));
    const nothing = hasEnded ? "The command printed nothing, or its log was not saved." : "Nothing has come from its machine yet.";
    const notHere = param("node") && windows.at(-1)?.size && `Node ${param("node")} has printed nothing in this part of the log.`;
    update(text, whole ? highlighted(whole, param("q")) : el("span.muted", notHere || nothing));
  }

  const reload = keepLoading(signal, 1, load, show);
  return (latest) => (run = latest);
}

function trim(windows, most) {
  let length = windows.reduce((sum, it) => sum + it.text.length, 0);
  while (windows.length > 1 && length > most) length -= windows.shift().text.length;
}

function scrollToTheMatch(text, { start, text: content }) {
  text.scrollTop = 0;
  if (!param("match")) return;
  const before = new TextDecoder().decode(new TextEncoder().encode(content).slice(0, param("match") - start));
  const marks = text.querySelectorAll("mark");
  const earlier = highlighted(asOnATerminal(before), param("q")).filter((it) => it instanceof Node).length;
  const mark = marks[Math.min(earlier, marks.length - 1)];
  if (mark) text.scrollTop = mark.offsetTop - text.clientHeight / 3;
}

function buttons(start, { end, size, attempt, attempts }, nodes, goTo, searchAgain) {
  const button = (label, disabled, at) => el("button", { disabled, onclick: () => goTo({ at }) }, label);
  const numbers = Array.from({ length: attempts }, (_, index) => [String(index + 1), index + 1]);
  function chooseAttempt(number) {
    goTo({ attempt: Number(number) < attempts && number });
    searchAgain();
  }
  const ranks = [["", "All"], ...Array.from({ length: nodes }, (_, rank) => [String(rank), String(rank)])];
  function chooseNode(node) {
    goTo({ node });
    searchAgain();
  }
  // Windows overlap, since each begins with a whole line and may end within one.
  const step = WINDOW_BYTES - 8192;
  // One node's window spans the other nodes' lines too.
  const [back, on] = param("node") ? [Math.max(step, Math.floor((end - start) * 0.8)), end - start] : [step, step];
  return [
    attempts > 1 && choice("Attempt", numbers, String(attempt), chooseAttempt),
    nodes > 1 && choice("Node", ranks, param("node"), chooseNode),
    el("span.muted.push", start || end < size ? `${bytes(end - start)} of ${bytes(size)}, from ${bytes(start)}` : bytes(size)),
    el(
      "span.buttons",
      button("Start", !start && Boolean(param("at")), 0),
      button("Earlier", !start, Math.max(0, start - back)),
      button("Later", !param("at") || end >= size, start + on),
      button("End", false, null),
    ),
  ];
}
