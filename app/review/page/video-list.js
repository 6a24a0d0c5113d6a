// The list of videos: what is done, and what to label next.

import { json } from "./server.js";
import { onRedraw, redraw, state } from "./state.js";
import { byId, fill, name, percent, rowButton, small } from "./tools.js";

const TWIN = { current: "tracked", stale: "to track again", failed: "failed" };
const NOT_TAUGHT = { val: "val", test: "test", "": "not in [split]" };

/** By name. The details come after the names, since thousands of videos take seconds. */
const details = new Map();
let [names, ranked, changed] = [[], [], {}];
let [version, shownFor] = [0, undefined];

export const videoList = { onOpen: () => {} };

/** For labelling, those that were begun come first, and those that are done last. The order stays while she works. */
export async function describeVideos(all = names) {
  [names, ranked] = [all, all === names ? ranked : all];
  update();
  for (const each of await json("GET", "videos")) details.set(each.name, each);
  const rank = ({ labelled, part } = {}) => (labelled === 1 ? 3 : labelled ? 0 : part === "train" ? 1 : 2);
  ranked = names.toSorted((a, b) => rank(details.get(a)) - rank(details.get(b)));
  update();
}

export async function describeVideo(video) {
  details.set(video, (await json("GET", "videos", { video }))[0]);
  update();
  return details.get(video);
}

/** `shares` says how much of each video's prediction a retraining has changed. */
export function markChanged(shares) {
  changed = shares;
  update();
}

function listed() {
  const wanted = byId("filter").value.toLowerCase();
  return (state.task === "phases" ? ranked : names).filter((each) => each.toLowerCase().includes(wanted));
}

export function neighbour(direction) {
  const videos = listed();
  return videos[videos.indexOf(state.video?.name) + direction];
}

export const firstVideo = () => listed()[0];

function update() {
  version++;
  redraw();
}

/** A video's remark, its class, and its tooltip. */
function remark(video) {
  if (!details.has(video)) return ["", "", ""];
  const { state: twin, reason, is_prompted, labelled, label_problem, part } = details.get(video);
  if (state.task === "instruments") return [TWIN[twin] ?? (is_prompted ? "prompted, not tracked" : "not tracked"), twin, reason];
  if (label_problem) return ["faulty labels", "failed", label_problem];
  const words = [
    labelled === 1 ? "✓ labelled" : labelled && `${percent(Math.min(0.99, Math.max(0.01, labelled)))} labelled`,
    NOT_TAUGHT[part],
    changed[video] && `${percent(Math.max(0.01, changed[video]))} changed`,
  ];
  return [words.filter(Boolean).join(" · "), labelled === 1 ? "current" : labelled ? "stale" : "", ""];
}

byId("filter").oninput = update;
byId("filter").onkeydown = ({ key, target }) => {
  if (key !== "Enter" || !firstVideo()) return;
  videoList.onOpen(firstVideo());
  Object.assign(target, { value: "" }).blur();
  update();
};

onRedraw(
  () => {
    if (shownFor === (shownFor = JSON.stringify([version, state.task, state.video?.name]))) return;
    const all = [...details.values()];
    byId("done").textContent = state.task === "phases"
      ? `${all.filter(({ labelled }) => labelled === 1).length} of ${names.length} labelled.`
      : `${all.filter(({ state: twin }) => twin === "current").length} of ${names.length} tracked.`;
    const videos = listed();
    fill(
      "videos",
      videos.map((video) => [video, ...remark(video)]),
      ([video, text, className, title]) => rowButton(() => videoList.onOpen(video), { title }, name(video), small(text, className)),
      "No videos.",
    );
    // Thousands of rows take too long to be made again for each video that is opened.
    byId("videos").querySelector("[aria-current]")?.removeAttribute("aria-current");
    const current = byId("videos").children[videos.indexOf(state.video?.name)]?.firstChild;
    current?.setAttribute("aria-current", "true");
    current?.scrollIntoView({ block: "nearest" });
  },
  { always: true },
);
