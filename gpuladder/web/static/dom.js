// Builds and updates elements. Text only ever becomes a text node or an attribute's value, and is never parsed.

const SVG = "http://www.w3.org/2000/svg";
const EVENTS = ["onclick", "onchange", "oninput", "onkeydown", "onsubmit", "onscroll", "onerror"];

/** el("td.number", {title}, ...children). The attributes may be left out, and so is a child that is null or false. */
export function el(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  const node = ["svg", "path"].includes(tag) ? document.createElementNS(SVG, tag) : document.createElement(tag);
  const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (EVENTS.includes(name)) node[name] = value;
    else if (name === "class") classes.push(...(value ? value.split(" ") : []));
    else if (isShown(value)) node.setAttribute(name, value === true ? "" : value);
  }
  if (classes.length) node.classList.add(...classes);
  node.append(...nodesOf(rest));
  return node;
}

/** Gives `parent` these children, but keeps the elements that it has, and so the focus, selection and scrolling.
 *  An element with a `data-key` stays the same element wherever it moves. */
export function update(parent, ...children) {
  const wanted = nodesOf(children);
  const keys = new Set(wanted.map(keyOf));
  const keyed = new Map();
  for (const child of [...parent.children].filter(keyOf)) {
    if (keys.has(keyOf(child))) keyed.set(keyOf(child), child);
    else child.remove();
  }
  wanted.forEach((node, index) => {
    const here = parent.childNodes[index] ?? null;
    const isAlike = here && !keyOf(here) && here.nodeName === node.nodeName;
    const kept = keyOf(node) ? keyed.get(keyOf(node)) : isAlike && here;
    if (kept !== here || !kept) parent.insertBefore(kept || node, here);
    if (kept) makeLike(kept, node);
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild.remove();
}

function makeLike(kept, node) {
  if (kept.nodeType === Node.TEXT_NODE) {
    if (kept.data !== node.data) kept.data = node.data;
    return;
  }
  for (const name of kept.getAttributeNames()) {
    if (!node.hasAttribute(name) && name !== "open") kept.removeAttribute(name);
  }
  for (const { name, value } of node.attributes) {
    if (kept.getAttribute(name) !== value) kept.setAttribute(name, value);
  }
  for (const name of EVENTS) kept[name] = node[name];
  for (const state of ["checked", "selected"]) {
    if (state in kept && kept[state] !== node.hasAttribute(state)) kept[state] = node.hasAttribute(state);
  }
  update(kept, ...node.childNodes);
}

const isShown = (value) => value !== null && value !== undefined && value !== false;
const keyOf = (node) => node.dataset?.key;

function nodesOf(children) {
  const shown = children.flat(Infinity).filter((child) => isShown(child) && child !== "");
  return shown.map((child) => (child instanceof Node ? child : document.createTextNode(child)));
}
