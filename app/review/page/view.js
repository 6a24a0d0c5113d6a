// Keeps the picture up with the page's state: loads the frame, its masks, and previews of changed prompts.

import { Picture } from "./picture.js";
import { lastRow, onRedraw, state } from "./state.js";
import { UNNAMED, byId, latestOnly } from "./tools.js";

const [REST_MS, LONG_REST_MS] = [300, 1000];
const AHEAD = 3;
const SAMPLE_EVERY = 5;

/** `shown` is what the picture has, which lags behind the state while it loads. */
export const view = { shown: undefined, onGesture: () => {}, onShown: () => {} };
export const picture = new Picture(byId("picture"), (...gesture) => view.shown?.frames === state.frames && view.onGesture(...gesture));
export const colourOf = (name) => state.video.lanes.find((lane) => lane.instance === name)?.colour ?? UNNAMED;

let [resting, latest] = [[], undefined];

// A browser has six connections to a server, and SAM 2 takes seconds to load. So each kind of work has one
// request at a time, and dragging along the timeline skips frames and never queues them.
const encode = latestOnly((frames, row) => frames.prepare("encode", row));
const readAhead = latestOnly((frames, row) => frames.prepare("read-ahead", row));
const preview = latestOnly(async (frames, row, changed, present) => {
  const slow = setTimeout(() => byId("picture").classList.add("busy"), REST_MS);
  try {
    present(await frames.previewed(row, changed));
  } finally {
    clearTimeout(slow);
    byId("picture").classList.remove("busy");
  }
});
const show = latestOnly(async () => {
  resting.forEach(clearTimeout);
  if (state.video) return load({ ...state });
  view.shown = latest = undefined;
  return picture.show(undefined);
});

async function load({ video, frames, prompts, row, chosen, task }) {
  const [takesMarks, showsMasks, previous] = [task === "instruments", state.showsMasks[task], view.shown];
  const here = prompts.content.filter((mark) => takesMarks && mark.row === row && mark.kind !== "auto");
  const changed = takesMarks ? changedPrompts(video, prompts, row) : [];
  const fetched = (at) => Promise.all([
    frames.rgb(at),
    video.has_depth && byId("show-depth").checked && frames.depth(at),
    video.has_masks && (showsMasks || takesMarks) ? frames.owners(at) : undefined,
  ]);
  const [rgb, depth, tracked] = await fetched(row);
  const scene = (latest = { rgb, depth, takesMarks, size: video.size, lanes: video.lanes, colour: video.lanes[chosen]?.colour });
  const present = (owners, isFinal = true) => {
    if (frames !== state.frames || scene !== latest) return;
    const objects = owners && takesMarks ? objectsIn(owners, rgb, video.lanes) : [];
    const marks = here.map((mark) => ({ ...mark, colour: colourOf(mark.instance) }));
    view.shown = { frames, row, owners, tracked, objects };
    picture.show({ ...scene, marks, owners: showsMasks ? owners : undefined, tags: showsMasks ? objects : [] });
    view.onShown();
    if (isFinal) byId("picture").dataset.shows = `${row} ${here.length}`;
  };
  present(changed.length && previous?.frames === frames && previous.row === row ? previous.owners : tracked, !changed.length);
  if (changed.length) preview(frames, row, changed, present);

  const step = row - (previous?.row ?? row - 1);
  if (!video.has_frames && Math.abs(step) === 1) readAhead(frames, row);
  else if (frames === state.frames && step && (Math.abs(step) <= 10 || state.isPlaying)) {
    for (let at = row + step, left = AHEAD; left-- && at >= 0 && at <= lastRow(); at += step) fetched(at).catch(() => {});
  }
  resting = [
    takesMarks && setTimeout(() => state.isPlaying || encode(frames, row), REST_MS),
    !video.has_frames && setTimeout(() => readAhead(frames, row), LONG_REST_MS),
  ];
}

/** The lanes whose stored mask on a frame may not be what tracking would now give, with their previews' requests. */
function changedPrompts({ lanes, state: twin, has_masks }, prompts, row) {
  const edited = new Set(prompts.changes.filter(([mark]) => mark.row === row).map(([mark]) => mark.instance));
  return lanes
    .map((lane, number) => [number, prompts.preview(row, lane.instance), lane.prompted.includes(row)])
    .filter(([, { instance, marks }, wasPrompted]) => (
      (edited.has(instance) || twin !== "current") && (marks.length || (has_masks && (wasPrompted || edited.has(instance))))
    ))
    .sort(([, a], [, b]) => a.marks.length - b.marks.length); // A prompt takes its object from any other track.
}

/** Each object's `label` among the owners, its `text`, and its middle as fractions of the frame. */
function objectsIn(owners, { width, height }, lanes) {
  const sums = new Map();
  for (let at = 0; at < owners.length; at += SAMPLE_EVERY) {
    if (!owners[at]) continue;
    const sum = sums.get(owners[at]) ?? sums.set(owners[at], [0, 0, 0]).get(owners[at]);
    sum[0] += (at % width) / width;
    sum[1] += at / width / height;
    sum[2]++;
  }
  return [...sums].sort(([a], [b]) => a - b).map(([label, [x, y, count]]) => (
    { label, text: lanes[label - 1]?.instance ?? `unnamed ${label - lanes.length}`, x: x / count, y: y / count }
  ));
}

onRedraw(show, { always: true });
