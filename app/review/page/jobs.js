// Starts tracking, predicting and retraining, and follows them until they end.

import { refresh, save } from "./files.js";
import { call, json } from "./server.js";
import { onRedraw, redraw, state } from "./state.js";
import { byId, clock, pause, say } from "./tools.js";
import { describeVideo, describeVideos, markChanged } from "./video-list.js";

const POLL_MS = 500;
const DOING = {
  track: (video) => `Tracking ${video}`,
  predict: (video) => `Predicting ${video}`,
  retrain: () => "Retraining",
  explain: () => "Finding the reasons",
};

export const stop = () => call("DELETE", "job");

export async function start(kind) {
  if (state.job) return;
  const video = state.video.name;
  state.job = { kind, video, seconds: 0, line: "" };
  say("");
  redraw();
  await follow(save().then(() => json("POST", "job", { kind, video })));
}

/** Follows the job that `first` describes, if that is running. Reasons can take minutes, so they come after the phases. */
export async function follow(first = json("GET", "job")) {
  try {
    const job = await first;
    if (!job.running && !state.job) return;
    const { kind, video, error } = await report(await untilEnded(job));
    if (!error && ["retrain", "predict"].includes(kind)) await report(await untilEnded(await json("POST", "job", { kind: "explain", video })));
  } finally {
    state.job = undefined;
    redraw();
  }
}

/** A dropped connection is waited out. */
async function untilEnded(job) {
  for (state.job = job, redraw(); state.job.running; showProgress()) {
    await pause(POLL_MS);
    state.job = await json("GET", "job").catch((error) => {
      if (error.status) throw error;
      return { ...state.job, line: "The server does not answer. Trying again…" };
    });
  }
  return state.job;
}

async function report(job) {
  const { kind, video, error } = job;
  const [twin] = await Promise.all([describeVideo(video), kind === "retrain" && describeVideos(), state.video && refresh()]);
  if (error) say(`${DOING[kind](video)} did not finish. ${error}`, { isError: true });
  else if (kind === "predict") say(`${video} is predicted.`);
  else if (kind === "track") say(twin.state === "current" ? `${video} is tracked.` : `The prompts of ${video} changed during the run. Track it again.`);
  else if (kind === "retrain") {
    const { sentences, changed } = await json("GET", "changes");
    markChanged(changed);
    say(sentences.join(" "));
  }
  return job;
}

function showProgress() {
  const { job } = state;
  byId("job").hidden = !job;
  if (job) byId("progress").textContent = `${DOING[job.kind](job.video)}, for ${clock(job.seconds)}. ${job.line}`;
}

onRedraw(showProgress, { always: true });
