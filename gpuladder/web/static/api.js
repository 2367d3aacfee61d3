// Asks the server. An answer is always {data, error, warnings}, and asking never throws.

import { address, param, setParams } from "./address.js";

const NOT_RUNNING = "The page's server does not answer, so what is shown may be old. Start `gpuladder ui` again.";
const NO_TOKEN = "This page has no valid token. Open the address that `gpuladder ui` has printed.";

if (param("token")) {
  localStorage.setItem("token", param("token"));
  setParams({ token: null });
}

export async function ask(path, query, options = {}) {
  const failed = (error) => ({ data: null, error, warnings: [] });
  try {
    const headers = { Authorization: `Bearer ${localStorage.getItem("token")}` };
    const response = await fetch(address(`/api${path}`, query), { headers, ...options });
    if (response.headers.get("Content-Type") === "application/json") return await response.json();
    if (response.status === 401) return failed(NO_TOKEN);
    return failed(`The page's server has failed with ${response.status}. The terminal of \`gpuladder ui\` may say why.`);
  } catch {
    return failed(NOT_RUNNING);
  }
}

/** For an image or a download, which can carry no header. */
export const fileAddress = (path, query) => address(`/api${path}`, { ...query, token: localStorage.getItem("token") });

/** Calls `load` now, and again after each pause, for as long as the view is open and its tab can be seen.
 *  `show` gets what was loaded, and may return another pause. The function that is returned loads anew at once. */
export function keepLoading(signal, seconds, load, show) {
  let timer;
  let latest = 0;
  let isDue = false;

  async function again() {
    clearTimeout(timer);
    isDue = false;
    if (signal.aborted) return;
    const turn = ++latest;
    const loaded = await load();
    if (signal.aborted || turn !== latest) return;
    const pause = show(loaded) ?? seconds;
    if (pause !== Infinity) timer = setTimeout(() => (document.hidden ? (isDue = true) : again()), pause * 1000);
  }

  document.addEventListener("visibilitychange", () => isDue && !document.hidden && again(), { signal });
  again();
  return again;
}
