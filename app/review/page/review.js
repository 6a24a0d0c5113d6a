// Starts the page, and connects its buttons.

import { moveToNewLink, open, save } from "./files.js";
import { follow, start, stop } from "./jobs.js";
import { currentDraft, redo, showKeys, undo, workOn } from "./keys.js";
import { accept, acceptAll, unlabel } from "./labelling.js";
import { timeline } from "./lanes.js";
import { addressed, play, rowAt } from "./player.js";
import { gone } from "./prompting.js";
import { json } from "./server.js";
import { go, hasChanges, onRedraw, redraw, state } from "./state.js";
import { byId, say } from "./tools.js";
import { describeVideos, firstVideo, videoList } from "./video-list.js";
import { picture } from "./view.js";

const ON_A_VIDEO = {
  undo,
  redo,
  save,
  play,
  gone,
  accept,
  unlabel,
  "accept-all": acceptAll,
  track: () => start("track"),
  predict: () => start("predict"),
  retrain: () => start("retrain"),
  "picture-in": () => picture.zoom(1.5),
  "picture-out": () => picture.zoom(1 / 1.5),
  "timeline-in": () => timeline.zoom(2),
  "timeline-out": () => timeline.zoom(0.5),
};
const ALWAYS = { stop, help: showKeys, "to-phases": () => workOn("phases"), "to-instruments": () => workOn("instruments") };

for (const [id, act] of Object.entries(ON_A_VIDEO)) byId(id).onclick = () => state.video && act();
for (const [id, act] of Object.entries(ALWAYS)) byId(id).onclick = act;
byId("show-depth").oninput = redraw;
byId("show-masks").oninput = ({ target }) => {
  state.showsMasks[state.task] = target.checked;
  redraw();
};
videoList.onOpen = open;

onRedraw(
  () => {
    const { video, task, job, prompts } = state;
    document.body.className = video ? task : `${task} closed`;
    for (const each of ["phases", "instruments"]) byId(`to-${each}`).ariaPressed = each === task;
    byId("show-masks").checked = state.showsMasks[task];
    byId("title").textContent = video?.name ?? "";
    byId("undo").disabled = !video || !currentDraft().canUndo;
    byId("redo").disabled = !video || !currentDraft().canRedo;
    const isChanged = hasChanges();
    byId("save").disabled = !isChanged;
    Object.assign(byId("track"), { disabled: !video || Boolean(job) || !prompts.content.length, textContent: isChanged ? "Save and track" : "Track" });
    Object.assign(byId("retrain"), { disabled: !video || Boolean(job), textContent: isChanged ? "Save and retrain" : "Retrain" });
  },
  { always: true },
);

onunhandledrejection = (event) => {
  const { reason } = event;
  if ("status" in reason) event.preventDefault(); // The server's answer is no fault of the page.
  const isLost = [0, 401].includes(reason.status);
  const text = reason.status === 401 ? "The server has been restarted, and has a new link." : reason.message;
  say(text, { isError: true, offer: isLost ? ["Paste a new link", moveToNewLink] : reason.offer });
};

async function followAddress(names, link) {
  const { video, task, ...place } = addressed(link);
  if (task) state.task = task === "phases" ? task : "instruments";
  if (video && video === state.video?.name) await go(rowAt(Number(place.t) || 0));
  else if (names.length) await open(names.includes(video) ? video : firstVideo(), names.includes(video) ? place : {});
}

async function begin() {
  const study = await json("GET", "study");
  byId("study").textContent = study.name;
  onhashchange = ({ newURL }) => followAddress(study.videos, newURL);
  await Promise.all([describeVideos(study.videos), followAddress(study.videos, location.href), follow()]);
}
begin();
