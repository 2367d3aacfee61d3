// Searches a whole log on the server, a stretch at a time, and lists the lines as they are found.

import { param } from "../address.js";
import { ask } from "../api.js";
import { el, update } from "../dom.js";
import { bytes, counted } from "../format.js";
import { problems } from "../parts.js";
import { highlighted, withoutEscapes } from "../terminal_text.js";

const BATCH = 200;

/** `start` searches for the address's `q`. `onchoose` gets the offset of a match. */
export function logSearch(path, signal, onchoose) {
  const element = el("div");
  let current;

  async function goOn(search) {
    const enough = search.matches.length + BATCH;
    show(search, true);
    while (search.from !== null && search.matches.length < enough) {
      search.answer = await ask(`${path}/search`, { q: search.text, from: search.from, attempt: param("attempt") }, { signal });
      if (search !== current || signal.aborted) return;
      if (!search.answer.data) break;
      search.matches.push(...search.answer.data.matches);
      search.from = search.answer.data.nextOffset;
      show(search, true);
    }
    show(search, false);
  }

  function show(search, isBusy) {
    const { matches, from, answer, text } = search;
    const line = ({ offset, line }) =>
      el("li", el("button", { onclick: () => onchoose(offset) }, highlighted(withoutEscapes(line), text)));
    const extent = from === null ? "" : ` in the first ${bytes(from)}`;
    const status = el("span", { role: "status" }, isBusy && "Searching… ", counted(matches.length, "matching line"), extent);
    const more = !isBusy && from !== null && el("button", { onclick: () => goOn(search) }, "Search on");
    update(element, problems(answer), el("div.card.matches", el("p.fields", status, more), el("ol", matches.map(line))));
  }

  function start() {
    current = { text: param("q"), matches: [], from: 0 };
    if (current.text) goOn(current);
    else update(element);
  }

  return { element, start };
}
