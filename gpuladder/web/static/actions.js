// Whatever changes a run or a machine asks first, and its outcome stays in view until it is dismissed.

import { ask } from "./api.js";
import { el, update } from "./dom.js";
import { prose } from "./parts.js";

const underWay = new Set();

/** Whether an action on this run or machine has yet to end. */
export const isBusy = (target) => underWay.has(target);

/** `target` is the API's path of a run or a machine. `outcome` makes a sentence of the answer's data. */
export async function act({ target, verb, question, effect, yes, fields, doing, outcome }) {
  const query = await confirmed(question, effect, yes, fields);
  if (!query) return;
  const message = el("div.notice.live", el("p", doing));
  document.getElementById("messages").append(message);
  underWay.add(target);
  dispatchEvent(new Event("action-began"));
  const { data, error, warnings } = await ask(`${target}/${verb}`, query, { method: "POST" });
  underWay.delete(target);
  message.classList.replace("live", error ? "bad" : "good");
  const lines = [error ?? outcome(data), ...warnings].map((text) => el("p", prose(text)));
  update(message, lines, el("button", { onclick: () => message.remove() }, "Dismiss"));
  dispatchEvent(new Event("action-ended"));
}

/** Gives the values of the fields, or null if the user has gone back. */
function confirmed(question, effect, yes, fields) {
  // Enter in a field presses the form's first submit button, which is why going back is not one.
  const back = el("button", { type: "button", autofocus: !fields, onclick: () => dialog.close() }, "Go back");
  const buttons = el("div.buttons", back, el("button", { value: "yes", class: fields ? "primary" : "danger" }, yes));
  const form = el("form", { method: "dialog" }, el("h2", question), el("p", prose(effect)), fields, buttons);
  const dialog = el("dialog", { "aria-label": question }, form);
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      dialog.remove();
      resolve(dialog.returnValue === "yes" ? Object.fromEntries(new FormData(form)) : null);
    };
  });
}
