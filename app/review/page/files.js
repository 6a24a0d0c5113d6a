// Opens a video, saves its drafts, and keeps them when its files or its server change.

import { Frames } from "./frames.js";
import { LabelDraft } from "./label-draft.js";
import { shownPrediction } from "./labelling.js";
import { address, rowAt } from "./player.js";
import { PromptDraft } from "./prompt-draft.js";
import { json } from "./server.js";
import { go, hasChanges, redraw, state } from "./state.js";
import { ask, byId, say } from "./tools.js";
import { describeVideo } from "./video-list.js";

const DRAFTS = ["labels", "prompts"];

/** The video that was last asked for, and the last save. */
let opening, saving;
let isMoving = false;

/** `changes` are those that came along from another link. */
export async function open(name, { t = 0, changes = "{}" } = {}) {
  if (hasChanges()) {
    byId("leaving-text").textContent = `You have unsaved changes to ${state.video.name}.`;
    const answer = await ask("leaving");
    if (!answer) return;
    if (answer === "save") await save();
  }
  Object.assign(state, { video: undefined, frames: undefined, isPlaying: false });
  say(`Opening ${name}…`);
  redraw();
  const request = (opening = json("GET", "video", { video: name }));
  const video = await request;
  if (request !== opening) return;
  Object.assign(state, { prompts: new PromptDraft(video), labels: new LabelDraft(video), chosen: 0 });
  byId("show-prediction").checked = !video.is_test;
  const { signature = video.signature, ...carried } = JSON.parse(changes);
  take(video, signature === video.signature ? carried : {});
  const lost = signature !== video.signature && "The video or the settings have changed, so your unsaved changes no longer fit.";
  say(lost || video.labels.problem || (video.state === "failed" ? video.reason : ""), { isError: true });
  await go(rowAt(Number(t) || 0));
}

function take(video, changes = {}) {
  Object.assign(state, { video, frames: new Frames(video.name) });
  for (const kind of DRAFTS) {
    // Another's change to a file with unsaved edits is taken only when the user asks for that.
    const draft = state[kind];
    if (!draft.saved || changes[kind] || !draft.isChanged || draft.version === video[kind].version) draft.rebase(video[kind], changes[kind]);
  }
  state.labels.propose(shownPrediction());
}

/** Reads the open video's results and files again, and keeps what has not been saved. */
export async function refresh(merged) {
  const { prompts } = state;
  const fresh = await json("GET", "video", { video: state.video.name });
  if (prompts !== state.prompts || !state.video) return;
  if (fresh.signature !== state.video.signature) {
    if (!hasChanges()) await open(fresh.name, { t: state.video.time_s[state.row] });
    return;
  }
  take(fresh, merged && { [merged]: state[merged].changes });
  await go(state.row);
}

/** One at a time, each with the content and the version as they are when its turn comes. */
export function save() {
  const { video, ...drafts } = state;
  saving = Promise.allSettled([saving]).then(async () => {
    const messages = [];
    for (const kind of DRAFTS.filter((each) => drafts[each].isChanged)) {
      const [draft, { content, version, forServer }] = [drafts[kind], drafts[kind]];
      const saved = await json("PUT", kind, { video: video.name, signature: video.signature, version }, forServer).catch((error) => {
        throw Object.assign(error, { offer: error.status === 409 && draft === state[kind] && mergeOffer(kind) });
      });
      Object.assign(draft, { saved: content, version: saved.version });
      messages.push(saved.message);
    }
    if (!messages.length) return;
    await Promise.all([describeVideo(video.name), drafts.prompts === state.prompts && state.video && refresh()]);
    say(messages.join(" "));
  });
  return saving;
}

function mergeOffer(kind) {
  const merge = () => refresh(kind).then(() => say("Your changes now lie on top of the new file. Look, then save."));
  return ["Read it again, and keep my changes", merge];
}

/** Goes to a restarted server's link. Unsaved changes travel after its #, which no server is sent. */
export async function moveToNewLink() {
  if (byId("moved").open || !(await ask("moved"))) return;
  const link = new URL(byId("new-link").value);
  if (state.video) {
    const changes = Object.fromEntries(DRAFTS.map((kind) => [kind, state[kind].changes]));
    link.hash = `${address()}&${new URLSearchParams({ changes: JSON.stringify({ ...changes, signature: state.video.signature }) })}`;
  }
  isMoving = link.search !== location.search || link.origin !== location.origin;
  if (isMoving) location.replace(link);
}

onbeforeunload = (event) => void (hasChanges() && !isMoving && event.preventDefault());
