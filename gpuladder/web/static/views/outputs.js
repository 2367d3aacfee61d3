// A run's outputs: a list, and a preview of the one in the address.

import { param, runPath, setParams, withParams } from "../address.js";
import { ask, fileAddress, keepLoading } from "../api.js";
import { el, update } from "../dom.js";
import { bytes, count, counted } from "../format.js";
import { empty, problems, prose, searchBox, waiting } from "../parts.js";

const MOST_IMAGE_BYTES = 50e6;

export function showOutputs(root, signal, firstKnown) {
  let run = firstKnown;
  let listing;
  let previewed;
  const path = runPath(run.runId, "outputs");
  const [notices, total, list, preview] = [el("div", waiting("Reading the outputs…")), el("span.muted.push"), el("ul"), el("div")];
  const box = searchBox("Filter the outputs", "Filter by path", param("q"), signal, (q) => {
    setParams({ q });
    reload();
  });
  const files = el("nav.card.flush.files", { "aria-label": "Outputs" }, list);
  const browser = el("div", { hidden: true }, el("div.toolbar", box, total), el("div.outputs", files, preview));
  root.append(notices, browser);

  function show(answer) {
    listing = answer.data ?? listing;
    const note = listing?.total > 0 && listing.note && el("p.notice.warn", prose(listing.note));
    update(notices, problems(answer), note, !answer.error && !listing.total && nothing(run, listing.note));
    browser.hidden = !listing?.total;
    if (listing?.total) showFiles();
    return answer.wasSettled && !answer.error ? Infinity : undefined;
  }

  function showFiles() {
    const { files, matching } = listing;
    const chosen = files.find((it) => it.path === param("file")) ?? files.find((it) => it.isImage) ?? files[0];
    const rest = matching > files.length && el("li.muted", `and ${count(matching - files.length)} more: filter to find them`);
    update(total, `${counted(listing.total, "file")}, ${bytes(listing.bytes)}`);
    update(list, files.map((file) => entry(file, file === chosen)), rest, !matching && el("li.muted", "No path has that."));
    if (JSON.stringify(chosen) !== JSON.stringify(previewed)) showPreview((previewed = chosen));
  }

  function entry(file, isChosen) {
    function onclick(event) {
      if (event.ctrlKey || event.metaKey) return;
      event.preventDefault();
      setParams({ file: file.path });
      showFiles();
    }
    const link = { href: withParams({ file: file.path }), onclick, "aria-current": isChosen && "true" };
    return el("li", { "data-key": file.path }, el("a", link, el("span", file.path), " ", el("span.muted", bytes(file.size))));
  }

  async function showPreview(file) {
    if (!file) return preview.replaceChildren();
    const href = fileAddress(`${path}/content`, { path: file.path });
    const content = el("div.content", waiting("Reading…"));
    const title = el("div.heading", el("h2", file.path), el("a.button.push", { href, download: true }, "Download"));
    preview.replaceChildren(el("section.card.preview", title, content));
    if (file.isImage && file.size <= MOST_IMAGE_BYTES) {
      const onerror = () => update(content, problems({ error: "This image could not be read, or is no image." }));
      return update(content, el("img", { src: href, alt: file.path, onerror }));
    }
    const answer = await ask(`${path}/preview`, { path: file.path }, { signal });
    update(content, problems(answer), answer.data && textOf(answer.data));
  }

  async function load() {
    const wasSettled = run.isSettled;
    return { ...(await ask(path, { q: param("q") }, { signal })), wasSettled };
  }

  const reload = keepLoading(signal, 5, load, show);
  return (latest) => (run = latest);
}

function textOf({ text, isWhole }) {
  if (text === null) return el("p.muted", "This file has no preview. Download it.");
  return [
    text ? el("pre", { tabindex: 0, role: "region", "aria-label": "Preview" }, text) : el("p.muted", "This file is empty."),
    !isWhole && el("p.muted", "This is its beginning. The download has all of it."),
  ];
}

function nothing({ name }, note) {
  if (note) return empty("No outputs in the store", note);
  const text = "The files that a command writes in its checkout are its outputs. To choose them, name each:";
  return empty("This run has no outputs", text, `gpuladder run ${name} --output out -- python3 train.py`);
}
