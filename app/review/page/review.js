// The page's state, and what each button and key does to it.

import { Draft, newMark } from "./draft.js";
import { Frames } from "./frames.js";
import { say, showInstances, showPrompts, showSuspects, showVideos } from "./panels.js";
import { Picture } from "./picture.js";
import { Timeline } from "./timeline.js";
import { UNNAMED, byId, call, clock, json } from "./tools.js";

const PLAY_MS = 150;
const REST_MS = 300;

let videos = [];
let video, draft, frames;
let [row, chosen, suspect] = [0, 0, -1];
let [isPlaying, isTracking] = [false, false];
/** The video that was last asked for, and the last save. */
let opening, saving;
/** The video and frame that the picture shows, which lag behind while they load. */
let onScreen;

const instance = () => video.lanes[chosen].instance;
const laneOf = (name) => video.lanes.findIndex((lane) => lane.instance === name);
const colourOf = (name) => video.lanes[laneOf(name)]?.colour ?? UNNAMED;
const marksHere = () => draft.marks.filter((mark) => mark.row === row && mark.kind !== "auto");
const autos = () => draft.marks.filter((mark) => mark.kind === "auto");
const pause = (ms) => new Promise((resume) => setTimeout(resume, ms));

const timeline = new Timeline(byId("timeline"), (frame, lane) => video && go(frame, lane));
const picture = new Picture(byId("picture"), (kind, position) => {
  if (onScreen?.video !== video) return;
  [row, isPlaying] = [onScreen.row, false];
  edit(() => draft.add(newMark(row, instance(), kind, position)));
});

function show() {
  showVideos(videos, video?.name, open);
  timeline.show(video && { video, marks: draft.marks, row, chosen });
  for (const id of ["undo", "redo", "save", "track", "gone"]) byId(id).disabled = !video;
  byId("title").textContent = video?.name ?? "";
  if (!video) return picture.show(undefined);
  byId("clock").textContent = `${clock(video.time_s[row])} · frame ${video.source_frame[row]}`;
  byId("gone").textContent = `${instance()} is gone`;
  byId("undo").disabled = !draft.canUndo;
  byId("redo").disabled = !draft.canRedo;
  byId("save").disabled = !draft.isChanged;
  byId("track").disabled = isTracking || !draft.marks.length;
  byId("track").textContent = draft.isChanged ? "Save and track" : "Track";
  byId("show-depth").disabled = !video.has_depth;
  byId("auto-row").hidden = !video.has_prompter;
  byId("auto").checked = autos().length > 0;
  byId("auto").disabled = autos().length > 0 && autos().length === draft.marks.length; // No marks means the same.
  byId("notice").textContent = [
    video.state === "stale" && "The masks are from before the last change.",
    video.notice,
    byId("show-depth").checked && video.depth_stand_in && `The depth is a stand-in's: ${video.depth_stand_in}`,
  ].filter(Boolean).join(" ");
  showInstances(video.lanes, chosen, (lane) => go(row, lane));
  showPrompts(marksHere(), colourOf, instance(), (mark) => edit(() => draft.change([mark])));
  showSuspects(video, suspect, colourOf, visit);
  return showPicture();
}

let [isLoading, isBehind, resting] = [false, false, 0];

/** One load at a time, so that dragging along the timeline skips frames and never queues them. */
async function showPicture() {
  isBehind = true;
  if (isLoading) return;
  isLoading = true;
  const slow = setTimeout(() => byId("picture").classList.add("busy"), REST_MS); // SAM 2 takes seconds to load.
  try {
    while (isBehind && video) {
      isBehind = false;
      await load({ video, row });
    }
  } finally {
    isLoading = false;
    clearTimeout(slow);
    byId("picture").classList.remove("busy");
  }
}

async function load(place) {
  const [source, { size, lanes, state, has_depth }] = [frames, video];
  const marks = marksHere().filter((mark) => !mark.is_between).map((m) => ({ ...m, colour: colourOf(m.instance) }));
  const untracked = lanes
    .map((lane, number) => [number, draft.prompt(row, lane.instance)])
    .filter(([, prompt]) => prompt.length && !(state === "current" && draft.isSaved(prompt)));
  const showsMasks = byId("show-masks").checked;
  const [rgb, depth, tracked] = await Promise.all([
    source.rgb(place.row),
    has_depth && byId("show-depth").checked && source.depth(place.row),
    showsMasks && source.owners(place.row, []),
  ]);
  const scene = { rgb, depth, size, lanes, marks, colour: lanes[chosen]?.colour };
  picture.show({ ...scene, owners: onScreen?.row === place.row && onScreen.owners && showsMasks ? onScreen.owners : tracked });
  onScreen = place;
  if (showsMasks) {
    place.owners = await source.owners(place.row, untracked);
    picture.show({ ...scene, owners: place.owners });
  }
  byId("picture").dataset.shows = `${place.row} ${marks.length}`;
  clearTimeout(resting);
  resting = setTimeout(() => isPlaying || source.encode(place.row), REST_MS);
}

function go(frame, lane = chosen) {
  row = Math.max(0, Math.min(frame, video.time_s.length - 1));
  if (video.lanes[lane]) chosen = lane;
  return show();
}

function edit(change) {
  const at = change();
  if (!isTracking) say("");
  return at ? go(at.row, laneOf(at.instance)) : show();
}

function visit(number) {
  if (!video.suspects?.[number]) return;
  suspect = number;
  go(video.suspects[number].row, laneOf(video.suspects[number].instance));
}

function nextPrompt(direction) {
  const ahead = draft.marks.map((mark) => direction * (mark.row - row)).filter((distance) => distance > 0);
  if (ahead.length) go(row + direction * Math.min(...ahead));
}

async function play() {
  for (isPlaying = !isPlaying; isPlaying && row < video.time_s.length - 1; ) {
    await Promise.all([go(row + 1), pause(PLAY_MS)]);
  }
  isPlaying = false;
}

async function listVideos() {
  const study = await json("GET", "study");
  byId("study").textContent = study.name;
  videos = study.videos;
  show();
}

async function open(name) {
  if (draft?.isChanged && !confirm(`Drop your unsaved changes to ${video.name}?`)) return;
  [video, draft, onScreen, isPlaying] = [undefined, undefined, undefined, false];
  say(`Opening ${name}…`);
  show();
  const request = (opening = json("GET", "video", { video: name }));
  const opened = await request;
  if (request !== opening) return;
  [video, draft, frames] = [opened, new Draft(opened), new Frames(opened)];
  [row, chosen, suspect] = [0, 0, -1];
  history.replaceState(null, "", `#${encodeURIComponent(name)}`);
  say(video.state === "failed" ? video.reason : "", { isError: true });
  show();
}

/** Reads the video's results and prompts again, and keeps what has not been saved. */
async function refresh() {
  const fresh = await json("GET", "video", { video: video.name });
  if (fresh.name !== video?.name) return;
  [video, frames, suspect] = [fresh, new Frames(fresh), -1];
  draft.rebase(fresh, true);
  Object.assign(videos.find((each) => each.name === fresh.name) ?? {}, { state: fresh.state, reason: fresh.reason });
  go(row);
}

/** One at a time, each with the marks and the version as they are when its turn comes. */
function save() {
  const [edited, { name }] = [draft, video];
  saving = Promise.allSettled([saving]).then(async () => {
    if (!edited.isChanged) return;
    const { marks, version } = edited;
    const saved = await json("PUT", "prompts", { video: name, version }, marks);
    Object.assign(edited, { saved: marks, version: saved.version });
    if (edited === draft) await refresh();
    say(`Saved prompts/${name}.csv.`);
  });
  return saving;
}

async function track() {
  const { name } = video;
  await save();
  await call("POST", "tracking", { video: name });
  await followTracking();
}

async function followTracking() {
  let state = await json("GET", "tracking");
  if (!state.running) return;
  isTracking = true;
  show();
  for (; state.running; state = await json("GET", "tracking")) {
    if (!byId("message").className) say(`Tracking ${state.video}. ${state.line}`);
    await pause(500);
  }
  isTracking = false;
  await Promise.all([listVideos(), video?.name === state.video && refresh()]);
  const { reason } = videos.find((each) => each.name === state.video);
  say(state.failed ? `Tracking failed. ${reason || state.line}` : `${state.video} is tracked.`, { isError: state.failed });
}

const undo = () => edit(() => draft.undo());
const redo = () => edit(() => draft.redo());
const gone = () => edit(() => draft.add(newMark(row, instance(), "gone")));
const clear = () => edit(() => draft.change(marksHere().filter((mark) => mark.instance === instance())));

const KEYS = {
  arrowleft: (event) => go(row - (event.shiftKey ? 10 : 1)),
  arrowright: (event) => go(row + (event.shiftKey ? 10 : 1)),
  arrowup: () => go(row, chosen - 1),
  arrowdown: () => go(row, chosen + 1),
  home: () => go(0),
  end: () => go(Infinity),
  " ": play,
  "[": () => nextPrompt(-1),
  "]": () => nextPrompt(1),
  n: () => visit(suspect + 1),
  p: () => visit(suspect - 1),
  m: () => byId("show-masks").click(),
  d: () => byId("show-depth").click(),
  g: gone,
  delete: clear,
  backspace: clear,
  "ctrl z": (event) => (event.shiftKey ? redo() : undo()),
  "ctrl y": redo,
  "ctrl s": save,
  ...Object.fromEntries([..."1234567890"].map((digit, lane) => [digit, () => go(row, lane)])),
};

onkeydown = (event) => {
  const act = KEYS[(event.ctrlKey || event.metaKey ? "ctrl " : "") + event.key.toLowerCase()];
  if (!act || !video || event.target === byId("filter")) return;
  event.preventDefault();
  act(event);
};
for (const [id, onclick] of Object.entries({ undo, redo, save, track, gone })) byId(id).onclick = onclick;
for (const id of ["show-masks", "show-depth", "filter"]) byId(id).oninput = show;
byId("auto").onchange = ({ target }) => edit(() => draft.change(autos(), target.checked ? [newMark(0, "", "auto")] : []));
onbeforeunload = (event) => void (draft?.isChanged && event.preventDefault());
onunhandledrejection = ({ reason }) => {
  const merge = () => refresh().then(() => say("Your changes now lie on top of the new file. Look, then save."));
  say(reason.message, { isError: true, offer: reason.status === 409 && ["Read it again, and keep my changes", merge] });
};

async function start() {
  await listVideos();
  const first = videos.find((each) => `#${encodeURIComponent(each.name)}` === location.hash) ?? videos[0];
  if (first) await open(first.name);
  await followTracking();
}
start();
