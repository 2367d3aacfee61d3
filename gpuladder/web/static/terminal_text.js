// A log as a person would have seen it.

import { el } from "./dom.js";

const MOST_MARKS = 2000;

/** Colours, movements of the cursor, titles and links. */
export const withoutEscapes = (text) => text.replace(/\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\))/g, "");

/** A progress bar redraws its line after a carriage return, so only the last version of each line is kept. */
export function asOnATerminal(text) {
  const lines = withoutEscapes(text).split("\n");
  return lines.map((line) => line.split("\r").findLast(Boolean) ?? "").join("\n");
}

/** Pieces of text, with a <mark> for each place that has `wanted`, in either case. */
export function highlighted(text, wanted) {
  if (!wanted) return [text];
  const parts = text.split(new RegExp(`(${wanted.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&")})`, "i"));
  const marked = parts.slice(0, MOST_MARKS * 2).map((part, index) => (index % 2 ? el("mark", part) : part));
  return [...marked, parts.slice(MOST_MARKS * 2).join("")];
}
