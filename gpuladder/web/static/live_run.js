// A run with its curves. They are sent again only when they have changed.

import { runPath } from "./address.js";
import { ask } from "./api.js";

/** Returns a function that loads it. After a failure, the answer still has what was last known. */
export function runLoader(ref, signal) {
  let answer = { data: null };
  return async () => {
    const known = answer.data;
    if (known?.isSettled && !answer.error) return answer;
    const latest = await ask(runPath(known?.runId ?? ref), { stamp: known?.stamp }, { signal });
    answer = { ...latest, data: latest.data ? { ...known, ...latest.data } : known };
    return answer;
  };
}
