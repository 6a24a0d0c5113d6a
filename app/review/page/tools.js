// Small helpers for the document. Text only ever enters the page as text.

/** The colour of an instrument that matches no instance. */
export const UNNAMED = "#ffffff";

export const byId = (id) => document.getElementById(id);
export const clamp = (value, low, high) => Math.max(low, Math.min(value, high));
export const pause = (ms) => new Promise((resume) => setTimeout(resume, ms));
export const percent = (share) => `${Math.round(100 * share)}%`;

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

export function swatch(colour) {
  const made = element("span", { className: "swatch" });
  made.style.background = colour;
  return made;
}

export const name = (...text) => element("span", { className: "name" }, ...text);
export const small = (text, className = "") => element("small", { className }, text);

/** A button in a list. The second click of a double click is ignored, as another row may lie there by then. */
export function rowButton(act, properties, ...children) {
  return element("button", { className: "row", onclick: (event) => event.detail < 2 && act(), ...properties }, ...children);
}

const filledFrom = new WeakMap();

/** Fills a list with `make` of each of the JSON `items`, unless it shows them already. The focus stays in its place. */
export function fill(id, items, make, otherwise) {
  const [list, key] = [byId(id), JSON.stringify([items, otherwise])];
  if (filledFrom.get(list) === key) return;
  filledFrom.set(list, key);
  const focused = [...list.children].findIndex((child) => child.contains(document.activeElement));
  const wrap = list.tagName === "DIV" ? (child) => child : (child) => element("li", {}, child);
  const empty = otherwise ? [element("li", { className: "empty" }, otherwise)] : [];
  list.replaceChildren(...(items.length ? items.map(make).map(wrap) : empty));
  if (focused >= 0) {
    const child = list.children[Math.min(focused, list.children.length - 1)];
    (child?.querySelector("button, select") ?? child)?.focus({ preventScroll: true });
  }
  list.querySelector("[aria-current=true]")?.scrollIntoView({ block: "nearest" });
}

/** An empty `text` clears the message. `offer` is a label and what its button does. */
export function say(text, { isError = false, offer } = {}) {
  const button = offer ? [element("button", { onclick: offer[1] }, offer[0])] : [];
  Object.assign(byId("message"), { className: isError ? "error" : "" }).replaceChildren(text, ...button);
}

/** Shows a dialog, and gives the value of the button that closes it. */
export function ask(id) {
  const dialog = Object.assign(byId(id), { returnValue: "" });
  dialog.showModal();
  return new Promise((answer) => (dialog.onclose = () => answer(dialog.returnValue)));
}

export function clock(seconds) {
  const [minutes, rest] = [Math.floor((seconds + 0.01) / 60), Math.floor(seconds + 0.01) % 60];
  const fields = minutes < 60 ? [minutes, rest] : [Math.floor(minutes / 60), minutes % 60, rest];
  return fields.map((field) => String(field).padStart(2, "0")).join(":");
}

/** The position of the last of some rising `values` that is not above `value`, or else 0. */
export function lastUpTo(values, value) {
  let [low, high] = [0, values.length - 1];
  while (low < high) {
    const middle = Math.ceil((low + high) / 2);
    [low, high] = values[middle] <= value ? [middle, high] : [low, middle - 1];
  }
  return low;
}

/** The runs of positions below `length` that have one `key`, each as `{start, stop}`. */
export function runsOf(length, key) {
  const runs = [];
  for (let at = 0, last; at < length; at++) {
    const now = key(at);
    if (at && now === last) runs.at(-1).stop++;
    else runs.push({ start: at, stop: at + 1 });
    last = now;
  }
  return runs;
}

/** Wraps `work` so that one call runs at a time, and of those that wait only the latest. */
export function latestOnly(work) {
  let [running, waiting] = [undefined, undefined];
  async function drain() {
    try {
      while (waiting) {
        const given = waiting;
        waiting = undefined;
        await work(...given);
      }
    } finally {
      running = undefined;
    }
  }
  return (...given) => {
    waiting = given;
    return (running ??= Promise.resolve().then(drain));
  };
}

/** Clears a canvas, and returns a pen that counts in CSS pixels. */
export function freshPen(canvas) {
  canvas.width = canvas.clientWidth * devicePixelRatio;
  canvas.height = canvas.clientHeight * devicePixelRatio;
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  return pen;
}

export function paint(canvas, bitmap) {
  Object.assign(canvas, { width: bitmap.width, height: bitmap.height }).getContext("2d").drawImage(bitmap, 0, 0);
}
