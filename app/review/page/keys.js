// Every key of the page, with the words that its list of keys shows.

import { open, save } from "./files.js";
import { start } from "./jobs.js";
import * as labelling from "./labelling.js";
import { timeline } from "./lanes.js";
import { changeSpeed, play } from "./player.js";
import * as prompting from "./prompting.js";
import { edit, go, redraw, state } from "./state.js";
import { ask, byId, element } from "./tools.js";
import { neighbour } from "./video-list.js";
import { picture } from "./view.js";

const PAN_PIXELS = 80;
const DIGITS = [..."1234567890"];

export const currentDraft = () => (state.task === "phases" ? state.labels : state.prompts);
export const undo = () => edit(currentDraft(), () => currentDraft().undo());
export const redo = () => edit(currentDraft(), () => currentDraft().redo());
export const showKeys = () => ask("keys");

export function workOn(task) {
  state.task = task;
  redraw();
}

const step = (direction) => (event) => go(state.row + direction * (event.shiftKey ? 10 : 1));
const openNext = (direction) => () => neighbour(direction) && open(neighbour(direction));
const pan = (x, y) => () => picture.pan(x * PAN_PIXELS, y * PAN_PIXELS);
const forDigits = (act) => Object.fromEntries(DIGITS.map((digit, number) => [digit, () => act(number)]));

/** Each entry is its keys as they are shown, what they do, and an action for each. */
const KEYS = {
  Everywhere: [
    ["← →", "Step; with Shift, ten frames", { arrowleft: step(-1), arrowright: step(1) }],
    ["Home End", "The first frame, the last", { home: () => go(0), end: () => go(Infinity) }],
    ["Space", "Play or pause", { " ": play }],
    [", .", "Slower, faster", { ",": () => changeSpeed(-1), ".": () => changeSpeed(1) }],
    ["T", "Type a time", { t: () => byId("time").focus() }],
    ["− +", "Zoom the timeline", { "-": () => timeline.zoom(0.5), "+": () => timeline.zoom(2), "=": () => timeline.zoom(2) }],
    ["X Z", "Zoom the picture", { x: () => picture.zoom(1 / 1.5), z: () => picture.zoom(1.5) }],
    ["I J K L", "Move the picture", { i: pan(0, -1), j: pan(-1, 0), k: pan(0, 1), l: pan(1, 0) }],
    ["M D", "Masks, depth", { m: () => byId("show-masks").click(), d: () => byId("show-depth").click() }],
    ["Q", "Phases or instruments", { q: () => workOn(state.task === "phases" ? "instruments" : "phases") }],
    ["Page Up, Down", "The video above, below", { pageup: openNext(-1), pagedown: openNext(1) }],
    ["F", "Find a video", { f: () => byId("filter").focus() }],
    ["Ctrl Z, Y, S", "Undo, redo, save", { "ctrl z": ({ shiftKey }) => (shiftKey ? redo() : undo()), "ctrl y": redo, "ctrl s": save }],
    ["?", "These keys", { "?": showKeys }],
  ],
  Phases: [
    ["1 … 0", "That phase starts here", forDigits(labelling.startPhase)],
    ["Enter", "Accept this stretch, and go to the next", { enter: labelling.accept }],
    ["E", "Accept it up to here", { e: labelling.acceptUpToHere }],
    ["A", "Look at all stretches, and accept them", { a: labelling.acceptAll }],
    ["B", "Move the nearest boundary here", { b: labelling.moveNearestBoundary }],
    ["Delete", "Join this stretch to the one before", { delete: labelling.merge, backspace: labelling.merge }],
    ["U", "Unlabel this stretch", { u: labelling.unlabel }],
    ["[ ]", "The boundary before, after", { "[": () => labelling.nextBoundary(-1), "]": () => labelling.nextBoundary(1) }],
    ["P N", "The doubt before, after", { p: () => labelling.nextDoubt(-1), n: () => labelling.nextDoubt(1) }],
    ["H", "Hide or show the prediction", { h: () => byId("show-prediction").click() }],
    ["Ctrl Enter", "Save and retrain", { "ctrl enter": () => start("retrain") }],
  ],
  Instruments: [
    ["1 … 0", "Choose the instance", forDigits((lane) => go(state.row, lane))],
    ["↑ ↓", "The instance above, below", { arrowup: () => go(state.row, state.chosen - 1), arrowdown: () => go(state.row, state.chosen + 1) }],
    ["G", "It is gone", { g: prompting.gone }],
    ["Delete", "Clear its prompt here", { delete: prompting.clear, backspace: prompting.clear }],
    ["R", "Name or rename what is in this frame", { r: prompting.toNames }],
    ["[ ]", "The prompt before, after", { "[": () => prompting.nextPrompt(-1), "]": () => prompting.nextPrompt(1) }],
    ["P N", "The suspect before, after", { p: () => prompting.nextSuspect(-1), n: () => prompting.nextSuspect(1) }],
    ["Ctrl Enter", "Save and track", { "ctrl enter": () => byId("track").click() }],
  ],
};
/** Held down, these would go through stretches that nobody has seen. */
const NOT_REPEATED = ["enter", "delete", "backspace"];
const WITHOUT_A_VIDEO = ["pageup", "pagedown", "f", "q", "?"];

/** The top row gives its digits on every layout, though French ones need Shift for them. */
function keyOf({ ctrlKey, metaKey, altKey, shiftKey, key, code }) {
  const digit = !shiftKey && !altKey && /^Digit(\d)$/.exec(code)?.[1];
  return ((ctrlKey || metaKey) && !altKey ? "ctrl " : "") + (digit || key.toLowerCase());
}

/** Whether the focus was last moved by the pointer. Space and Enter then stay the page's, and press no button. */
let isByPointer = false;

/** Whether the control with the focus needs the key itself. */
function isTaken(key, target) {
  if (key.startsWith("ctrl ")) return ["ctrl z", "ctrl y"].includes(key) && target.matches("input:not([type=checkbox])");
  return target.matches("select, input:not([type=checkbox])") || ([" ", "enter"].includes(key) && !isByPointer && target.matches("button, input"));
}

addEventListener("pointerdown", () => (isByPointer = true), true);
byId("speed").onchange = ({ target }) => isByPointer && target.blur();

onkeydown = (event) => {
  const key = keyOf(event);
  if (key === "tab") isByPointer = false;
  if (document.querySelector("dialog[open]")) return;
  if (key === "escape") document.activeElement.blur();
  const entries = [...KEYS.Everywhere, ...KEYS[state.task === "phases" ? "Phases" : "Instruments"]];
  const act = entries.find(([, , actions]) => Object.hasOwn(actions, key))?.[2][key];
  if (!act || isTaken(key, event.target) || !(state.video || WITHOUT_A_VIDEO.includes(key))) return;
  if (event.altKey && /^\w/.test(key)) return; // It is the browser's. Some layouts need Alt for signs.
  event.preventDefault();
  if (!(event.repeat && NOT_REPEATED.includes(key))) act(event);
};

byId("key-lists").append(
  ...Object.entries(KEYS).map(([title, entries]) => {
    const terms = entries.flatMap(([keys, what]) => [element("dt", {}, keys), element("dd", {}, what)]);
    return element("section", {}, element("h3", {}, title), element("dl", {}, ...terms));
  }),
);
