// What the page shows. Whoever changes it calls `redraw`.

import { byId, clamp, say } from "./tools.js";

export const state = {
  /** "phases" or "instruments". */
  task: "instruments",
  /** The open video as the server describes it, its Frames, and its two drafts. */
  video: undefined,
  frames: undefined,
  prompts: undefined,
  labels: undefined,
  row: 0,
  /** The number of the instance that a click prompts. */
  chosen: 0,
  isPlaying: false,
  /** By task, since masks hide the tissue by which a phase is told. */
  showsMasks: { phases: false, instruments: true },
  /** The run that is going on, if any. */
  job: undefined,
};

const painters = [];

/** `paint` is called at each redraw while a video is open; with `always`, also while none is. */
export const onRedraw = (paint, { always = false } = {}) => painters.push({ paint, always });

export const redraw = () => Promise.all(painters.map(({ paint, always }) => (always || state.video) && paint()));

export const lastRow = () => state.video.time_s.length - 1;
export const hasChanges = () => Boolean(state.video) && (state.prompts.isChanged || state.labels.isChanged);

export function go(row, lane = state.chosen) {
  state.row = clamp(row, 0, lastRow());
  if (state.video.lanes[lane]) state.chosen = lane;
  return redraw();
}

/** Goes to the nearest of `rows` in a direction, which is 1 or −1. */
export function goToNext(rows, direction) {
  const ahead = rows.map((row) => direction * (row - state.row)).filter((distance) => distance > 0);
  if (ahead.length) go(state.row + direction * ahead.reduce((a, b) => Math.min(a, b)));
}

/** Changes a draft, unless its file cannot be read. `change` may return a row and a lane to go to. */
export function edit(draft, change) {
  if (draft.problem) return say(`${draft.problem}\nMend the file, and open the video again.`, { isError: true });
  if (!byId("message").querySelector("button")) say("");
  const { row = state.row, lane } = change() ?? {};
  return go(row, lane);
}
