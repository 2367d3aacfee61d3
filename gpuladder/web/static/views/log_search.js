// Searches a whole log on the server, a stretch at a time, and lists the lines as they are found.

import { param } from "../address.js";
import { ask } from "../api.js";
import { el, update } from "../dom.js";
import { bytes, counted } from "../format.js";
import { problems } from "../parts.js";
import { highlighted, withoutEscapes } from "../terminal_text.js";

const BATCH = 200;

/** `start` searches for the address's `q`. `grow` is told the log's size, and searches what is new.
 *  `onchoose` gets the offset of a match. */
export function logSearch(path, signal, onchoose) {
  const element = el("div");
  let current;

  async function goOn(search) {
    search.isBusy = true;
    while (search.from !== null && search.matches.length < search.most) {
      // What a live log adds is searched without a word, or the line above the matches would flicker.
      if (!search.size) show(search);
      const query = { q: search.text, from: search.from, attempt: param("attempt"), node: param("node") };
      const { data } = (search.answer = await ask(`${path}/search`, query, { signal }));
      if (search !== current || signal.aborted) return;
      if (!data) break;
      search.matches.push(...data.matches.filter((it) => it.offset > (search.matches.at(-1)?.offset ?? -1)));
      search.from = data.nextOffset;
      search.size = data.nextOffset === null ? data.size : 0;
    }
    search.isBusy = false;
    show(search);
  }

  function grow(size) {
    if (!current.text || current.isBusy || current.from !== null || size <= current.size) return;
    // A match may have begun just before the old end.
    current.from = Math.max(0, current.size - new TextEncoder().encode(current.text).length);
    goOn(current);
  }

  function show(search) {
    const { matches, from, answer, text, isBusy } = search;
    const line = ({ offset, line }) =>
      el("li", el("button", { onclick: () => onchoose(offset) }, highlighted(withoutEscapes(line), text)));
    const extent = from === null ? "" : ` in the first ${bytes(from)}`;
    const status = el("span", { role: "status" }, isBusy && "Searching… ", counted(matches.length, "matching line"), extent);
    const searchOn = () => goOn(Object.assign(search, { most: matches.length + BATCH }));
    const more = !isBusy && from !== null && el("button", { onclick: searchOn }, "Search on");
    update(element, problems(answer), el("div.card.matches", el("p.fields", status, more), el("ol", matches.map(line))));
  }

  function start() {
    current = { text: param("q"), matches: [], from: 0, size: 0, most: BATCH };
    if (current.text) goOn(current);
    else update(element);
  }

  return { element, start, grow };
}
