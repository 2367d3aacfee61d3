// Numbers and times as text.

export const LIVE_STATES = ["queued", "starting", "running", "saving"];

/** A metric is null where it was NaN or infinite, and undefined where the run has none. */
export function metric(value) {
  if (value === undefined) return "";
  if (value === null) return "NaN";
  const size = Math.abs(value);
  if (size >= 1e9 || (size && size < 1e-3)) return Number(value.toPrecision(4)).toExponential();
  return size >= 1000 ? count(Math.round(value)) : String(Number(value.toPrecision(4)));
}

export const count = (number) => number.toLocaleString("en-US");

export const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

export function dollars(amount) {
  if (amount > 0 && amount < 0.005) return "<$0.01";
  return amount.toLocaleString("en-US", { style: "currency", currency: "USD" });
}

/** For an estimate. */
export const about = (text) => (text.startsWith("<") ? `under ${text.slice(1)}` : `about ${text}`);

export function bytes(size) {
  const power = Math.min(4, Math.floor(Math.log10(Math.max(size, 1)) / 3));
  return `${Number((size / 1000 ** power).toPrecision(3))} ${["B", "kB", "MB", "GB", "TB"][power]}`;
}

export function duration(seconds) {
  if (seconds === null) return "";
  if (seconds < 1) return "<1 s";
  const minutes = Math.floor(seconds / 60);
  const hours = Math.floor(minutes / 60);
  if (hours >= 48) return `${Math.floor(hours / 24)} d ${hours % 24} h`;
  if (hours) return `${hours} h ${minutes % 60} min`;
  return minutes ? `${minutes} min ${Math.floor(seconds % 60)} s` : `${Math.floor(seconds)} s`;
}

/** For how long its command has run, so far if it is still running. */
export function timeOf({ startedAt, endedAt, state }) {
  const end = endedAt ? Date.parse(endedAt) : state === "running" && Date.now();
  return startedAt && end ? duration((end - Date.parse(startedAt)) / 1000) : "";
}

const CLOCK = { month: "short", day: "numeric", hour: "2-digit", minute: "2-digit", hourCycle: "h23" };
const THIS_YEAR = new Intl.DateTimeFormat(undefined, CLOCK);
const ANY_YEAR = new Intl.DateTimeFormat(undefined, { ...CLOCK, year: "numeric" });

/** In the browser's own time zone. */
export function moment(text) {
  if (!text) return "";
  const date = new Date(text);
  return (date.getFullYear() === new Date().getFullYear() ? THIS_YEAR : ANY_YEAR).format(date);
}

export function gpus({ gpuType, gpuCount, nodes }) {
  const each = gpuCount ? `${gpuCount > 1 ? `${gpuCount} × ` : ""}${gpuType.replace(/^NVIDIA (GeForce )?/, "")}` : "";
  return nodes > 1 ? `${each || "no GPU"} on ${nodes} nodes` : each;
}

const BOOKKEEPING = /runtime|per_sec|flos|epoch|step$|grad_norm|learning_rate|^lr\b/i;
const rankOf = (name) => (/loss/i.test(name) ? 0 : BOOKKEEPING.test(name) ? 2 : 1);

/** Of metrics: the losses first, and what a trainer notes about itself last. */
export const byInterest = (names) => [...names].sort((a, b) => rankOf(a) - rankOf(b) || a.localeCompare(b));
