// Prompting instances: the panel beside the picture, and what its buttons, keys and clicks do.

import { newMark } from "./prompt-draft.js";
import { edit, go, goToNext, onRedraw, state } from "./state.js";
import { byId, clock, element, fill, name, rowButton, say, small, swatch } from "./tools.js";
import { colourOf, view } from "./view.js";

/** By video: the suspects that have been looked at, and the latest. They outlast saving and tracking. */
const queues = new Map();

const instance = () => state.video.lanes[state.chosen].instance;
const laneOf = (wanted) => state.video.lanes.findIndex((lane) => lane.instance === wanted);
const marksHere = () => state.prompts.content.filter((mark) => mark.row === state.row && mark.kind !== "auto");
const autos = () => state.prompts.content.filter((mark) => mark.kind === "auto");
const change = (added, removed) => edit(state.prompts, () => state.prompts.change(added, removed));
const keyOf = ({ row, instance: whose, check }) => `${row} ${whose} ${check}`;
const queue = () => queues.get(state.video.name) ?? queues.set(state.video.name, { seen: new Set() }).get(state.video.name);

export const gone = () => change([newMark(state.row, instance(), "gone")]);
export const clear = () => change([], marksHere().filter((mark) => mark.instance === instance()));
export const nextPrompt = (direction) => goToNext(state.prompts.content.map(({ row }) => row), direction);
export const toNames = () => byId("objects").querySelector("select")?.focus();

/** If tracking has mended the latest suspect, the next is the first that has not been looked at. */
export function nextSuspect(direction) {
  const [keys, { seen, latest }] = [(state.video.suspects ?? []).map(keyOf), queue()];
  visit(keys.includes(latest) ? keys.indexOf(latest) + direction : keys.findIndex((key) => !seen.has(key)));
}

function visit(number) {
  const suspect = state.video.suspects?.[number];
  if (!suspect) return;
  queue().seen.add((queue().latest = keyOf(suspect)));
  go(suspect.row, laneOf(suspect.instance));
}

view.onGesture = (kind, position) => {
  const [{ row, objects }, { prompts, chosen }] = [view.shown, state];
  [state.row, state.isPlaying] = [row, false];
  const { marks, is_followed, is_proposed } = prompts.preview(row, instance());
  const isMarked = marks.some((mark) => !["gone", "negative"].includes(mark.kind));
  const isTracked = objects.some(({ label }) => label === chosen + 1) ? is_proposed : is_followed && state.video.state !== "current";
  if (kind === "negative" && !isMarked && !isTracked) {
    return say(`${instance()} is not tracked here, so there is nothing to cut from. Click on it first.`, { isError: true });
  }
  return change([newMark(row, instance(), kind, position)]);
};

/** Gives an object another name. Its mask becomes a prompt, and the user's own prompts of its track move along. */
async function rename(label, newName) {
  const [{ row, frames }, { video, prompts }] = [view.shown, state];
  const old = video.lanes[label - 1];
  const [start, stop] = old?.runs.find(([first, after]) => first <= row && row < after) ?? [row, row + 1];
  const first = byId("whole-track").checked ? start : row;
  const own = prompts.content.filter((m) => m.instance === old?.instance && m.kind !== "auto" && first <= m.row && m.row <= stop - (m.kind !== "gone"));
  const isPrompted = (at) => own.some((m) => m.row === at && !["gone", "negative"].includes(m.kind));
  const rows = [...new Set([first, row])].filter((at) => !isPrompted(at));
  const masks = await Promise.all(rows.map((at) => frames.outline(at, label)));
  if (prompts !== state.prompts) return;
  document.activeElement.blur(); // The keys go back to the page.
  const added = rows.map((at, number) => newMark(at, newName, "mask", [], masks[number])).filter(({ mask }) => mask);
  const moved = own.filter((m) => !rows.includes(m.row)).map((mark) => ({ ...mark, instance: newName }));
  await change([...added, ...moved].sort((a, b) => a.row - b.row), own);
  say(`It is ${newName} from ${clock(video.time_s[first])} on. Track to see it; \`surgtwin train STUDY prompter\` learns from it.`);
}

function showObjects() {
  const { objects = [], tracked, row } = view.shown ?? {};
  const lanes = state.video?.lanes ?? [];
  // Only a stored mask can become a prompt.
  const items = objects.filter(({ label }) => tracked?.includes(label)).map(({ label, text }) => ({ label, text, row }));
  byId("object-section").hidden = !state.video?.has_masks;
  const make = ({ label, text }) => {
    const names = lanes.map((lane) => lane.instance).filter((each) => each !== text);
    const menu = element("select", { ariaLabel: `Rename ${text}` }, element("option", { value: "" }, "is really…"), ...names.map((each) => element("option", {}, each)));
    const button = element("button", { disabled: true, onclick: () => rename(label, menu.value) }, "OK");
    menu.onchange = () => (button.disabled = !menu.value);
    menu.onkeydown = (event) => {
      if (event.key !== "Enter" || !menu.value) return;
      event.preventDefault();
      button.click();
    };
    return element("div", { className: "object" }, swatch(colourOf(text)), name(text), menu, button);
  };
  fill("objects", items, make, "Nothing is tracked.");
}

function showMarks() {
  const remover = (mark, ...text) => rowButton(() => change([], [mark]), { title: "Remove" }, swatch(colourOf(mark.instance)), ...text);
  fill(
    "prompts",
    marksHere(),
    (mark) => remover(mark, name(mark.instance), small(`${mark.kind}${mark.is_between ? ", just before" : ""} ✕`)),
    `Click on ${instance()}, or drag a box. Shift-click what is not part of it.`,
  );
  const faults = state.prompts.content.filter(({ problem }) => problem);
  byId("fault-section").hidden = !faults.length;
  fill("faults", faults, (mark) => remover(mark, name(`${clock(state.video.time_s[mark.row])} ${mark.instance}`, small(mark.problem, "failed")), small("✕")));
}

function showSuspects() {
  const [{ video, prompts }, { seen, latest }] = [state, queue()];
  const items = (video.suspects ?? []).map((suspect) => {
    const { row, frames, instance: whose, says } = suspect;
    const mends = (m) => m.kind !== "auto" && (whose ? m.instance === whose : m.kind !== "gone") && row <= m.row && m.row < row + frames;
    const done = prompts.content.some(mends) ? "✓ prompted" : seen.has(keyOf(suspect)) ? "✓ seen" : "";
    const text = says + (frames > 1 ? `, for ${frames} frames` : "");
    return { whose, title: `${clock(video.time_s[row])} ${whose}`, text, done, ariaCurrent: keyOf(suspect) === latest };
  });
  const make = ({ whose, title, text, done, ariaCurrent }, number) =>
    rowButton(() => visit(number), { ariaCurrent }, swatch(colourOf(whose)), name(title, small(text)), small(done, "current"));
  fill("suspects", items, make, video.suspects ? "Nothing looks wrong." : "Track the video to have it checked.");
}

view.onShown = showObjects;
byId("auto").onchange = ({ target }) => change(target.checked ? [newMark(0, "", "auto")] : [], autos());

onRedraw(() => {
  const { video, prompts, task } = state;
  if (task !== "instruments") return;
  byId("gone").textContent = `${instance()} is gone`;
  byId("auto-row").hidden = !video.has_prompter;
  byId("auto").checked = autos().length > 0;
  byId("auto").disabled = autos().length > 0 && autos().length === prompts.content.length; // No marks means the same.
  const isOld = video.has_masks && (video.state !== "current" || prompts.isChanged);
  byId("notice").textContent = [
    prompts.problem,
    isOld && (prompts.content.length ? "The masks are from before the last change." : "The masks are from prompts that have been deleted."),
    video.notice,
    byId("show-depth").checked && video.depth_stand_in && `The depth is a stand-in's: ${video.depth_stand_in}`,
  ].filter(Boolean).join(" ");
  showMarks();
  showSuspects();
});
