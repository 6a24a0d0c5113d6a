// Labelling phases: the panel beside the picture, and what its buttons and keys do.

import { NONE } from "./label-draft.js";
import { edit, go, goToNext, onRedraw, redraw, state } from "./state.js";
import { ask, byId, clock, element, fill, name, paint, percent, rowButton, runsOf, say, small, swatch } from "./tools.js";

/** A frame is in doubt below this probability. Doubts within so many seconds of each other are one. */
const [SURE, NEAR_S] = [0.7, 30];
const PICTURES = { strip: 4, sheet: 8 };

const doubtsOf = new WeakMap();
const change = (how) => edit(state.labels, () => how(state.labels, state.row));
const titleOf = (phase) => state.video.phases[phase]?.title ?? "No phase";
const span = ({ start, stop }) => [start, stop - 1].map((row) => clock(state.video.time_s[row])).join(" to ");

export const shownPrediction = () => (byId("show-prediction").checked && state.video.prediction.stretches ? state.video.prediction : undefined);

export function startPhase(phase) {
  if (state.video.phases[phase]) change((labels, row) => void labels.start(row, phase));
}

/** Accepts the stretch at the cursor, and goes on to the next. */
export function accept() {
  change((labels, row) => {
    const stretch = labels.stretchAt(row);
    labels.accept([stretch]);
    return { row: stretch.stop };
  });
}

export const acceptUpToHere = () => change((labels, row) => void labels.accept([{ start: labels.stretchAt(row).start, stop: row + 1 }]));
export const unlabel = () => change((labels, row) => void labels.unlabel(row));
export const merge = () => change((labels, row) => void labels.merge(row));
export const nextBoundary = (direction) => goToNext(state.labels.stretches.map(({ start }) => start), direction);
export const nextDoubt = (direction) => goToNext(doubts().map(({ start }) => start), direction);

export function moveNearestBoundary() {
  const distance = (start) => Math.abs(start - state.row);
  const [nearest] = state.labels.stretches.slice(1).map(({ start }) => start).sort((a, b) => distance(a) - distance(b));
  if (nearest) change((labels, row) => labels.moveBoundary(nearest, row));
}

/** Shows pictures of every proposed stretch, so that nothing becomes a label unseen. */
export async function acceptAll() {
  const { labels } = state;
  const shown = JSON.stringify(labels.stretches);
  const open = labels.stretches.filter(({ phase, isLabel }) => phase !== NONE && !isLabel);
  if (!open.length) return say("Nothing is proposed that could be accepted.");
  const rows = open.map((stretch) => {
    const [tick, strip] = [element("input", { type: "checkbox", checked: true }), element("div", { className: "strip" })];
    const caption = element("label", {}, tick, swatch(state.video.phases[stretch.phase].colour), `${titleOf(stretch.phase)}, ${span(stretch)}`);
    return { stretch, tick, item: element("li", {}, caption, strip), loaded: showPictures(strip, stretch, PICTURES.sheet) };
  });
  byId("sheet-rows").replaceChildren(...rows.map(({ item }) => item));
  const answer = ask("sheet");
  const button = Object.assign(byId("sheet-accept"), { disabled: true });
  await Promise.all(rows.map(({ loaded }) => loaded));
  // With more rows than fit, the button waits until the last has been scrolled into view.
  const watcher = new IntersectionObserver((entries) => {
    if (button.disabled && entries.some(({ isIntersecting }) => isIntersecting)) Object.assign(button, { disabled: false }).focus();
  });
  watcher.observe(rows.at(-1).item);
  const isAccepted = await answer;
  watcher.disconnect();
  if (!isAccepted || labels !== state.labels) return undefined;
  if (JSON.stringify(labels.stretches) !== shown) return say("A new prediction has come meanwhile, so nothing was accepted. Look again.", { isError: true });
  return change(() => void labels.accept(rows.filter(({ tick }) => tick.checked).map(({ stretch }) => stretch)));
}

function spreadOver({ start, stop }, count) {
  return [...new Set(Array.from({ length: count }, (_, at) => start + Math.round((at * (stop - 1 - start)) / (count - 1))))];
}

function showPictures(strip, stretch, count) {
  const rows = spreadOver(stretch, count);
  strip.replaceChildren(...rows.map(() => element("canvas", { width: 16, height: 9 })));
  return Promise.all([...strip.children].map(async (canvas, at) => paint(canvas, await state.frames.thumbnail(rows[at]))));
}

function doubts() {
  const [prediction, { time_s }] = [shownPrediction(), state.video];
  if (!prediction?.probability) return [];
  if (!doubtsOf.has(prediction)) {
    const [{ probability }, joined] = [prediction, []];
    for (const run of runsOf(probability.length, (row) => probability[row] < SURE).filter(({ start }) => probability[start] < SURE)) {
      if (joined.length && time_s[run.start] - time_s[joined.at(-1).stop - 1] <= NEAR_S) joined.at(-1).stop = run.stop;
      else joined.push(run);
    }
    doubtsOf.set(prediction, joined);
  }
  return doubtsOf.get(prediction);
}

function showStretch() {
  const { labels, row, video, frames } = state;
  const stretch = labels.stretchAt(row);
  const hasLabels = stretch.pieces.some(({ isLabel }) => isLabel);
  const status = stretch.isLabel ? "labelled" : hasLabels ? "partly labelled" : "not labelled yet";
  byId("stretch").textContent = `${titleOf(stretch.phase)}, ${span(stretch)}: ${status}`;
  byId("accept").disabled = stretch.isLabel || stretch.phase === NONE;
  byId("unlabel").disabled = !hasLabels;
  byId("accept-all").disabled = labels.stretches.every(({ phase, isLabel }) => isLabel || phase === NONE);
  fill("strip", spreadOver(stretch, PICTURES.strip).map((at) => [video.name, at]), ([, at]) => {
    const canvas = element("canvas", { width: 16, height: 9, title: clock(video.time_s[at]), onclick: () => go(at) });
    frames.thumbnail(at).then((bitmap) => paint(canvas, bitmap), () => {});
    return canvas;
  });
  fill("phases", video.phases.map((each, phase) => ({ ...each, ariaCurrent: phase === stretch.phase })), ({ title, colour, ariaCurrent }, phase) =>
    rowButton(() => startPhase(phase), { ariaCurrent }, swatch(colour), name(title), small(phase < 10 ? String((phase + 1) % 10) : "")));
}

function showPrediction() {
  const [{ row, video, labels, job }, shown] = [state, shownPrediction()];
  const { stretches, can_run, why } = video.prediction;
  const sureness = shown?.probability ? `, with a probability of ${percent(shown.probability[row])}` : "";
  byId("prediction-row").hidden = !stretches;
  byId("prediction").textContent = shown ? `It says ${titleOf(stretches.findLast(([start]) => start <= row)[1])}${sureness}.` : "";
  byId("reason").textContent = shown?.reasons?.[row] ?? "";
  byId("model-notice").textContent = [
    !stretches && (can_run ? "This video has no prediction yet." : why),
    stretches && !shown && video.is_test && "This is a test video. Labels made without the prediction give fairer scores.",
    shown?.is_stale && "The prediction is from before the last change.",
    shown && !shown.probability && "The model is not calibrated yet, so its doubt is not shown.",
    shown?.unlike_training,
    shown?.stand_in && `It rests on a stand-in: ${shown.stand_in}`,
  ].filter(Boolean).join(" ");
  byId("predict").hidden = !can_run || Boolean(job);
  byId("doubt-section").hidden = !shown?.probability;
  const items = doubts().map((doubt) => ({
    start: doubt.start,
    text: span(doubt),
    isDone: !labels.content.phase.slice(doubt.start, doubt.stop).includes(NONE),
    ariaCurrent: doubt.start <= row && row < doubt.stop,
  }));
  const make = ({ start, text, isDone, ariaCurrent }) => rowButton(() => go(start), { ariaCurrent }, name(text), small(isDone ? "✓ labelled" : "", "current"));
  fill("doubts", items, make, "Nowhere.");
}

byId("show-prediction").onchange = () => {
  state.labels?.propose(shownPrediction());
  redraw();
};

onRedraw(() => {
  if (state.task !== "phases") return;
  showStretch();
  showPrediction();
});
