// The lists around the picture.

import { byId, clock, element } from "./tools.js";

function swatch(colour) {
  const made = element("span", { className: "swatch" });
  made.style.background = colour;
  return made;
}

const row = (properties, ...children) => element("button", { className: "row", ...properties }, ...children);
const name = (text) => element("span", { className: "name" }, text);
const item = (child) => element("li", {}, child);

function fill(id, items, otherwise) {
  byId(id).replaceChildren(...(items.length ? items : [element("li", { className: "empty" }, otherwise)]));
}

export function showVideos(videos, current, open) {
  const wanted = byId("filter").value.toLowerCase();
  const entry = (video) =>
    row(
      { ariaCurrent: video.name === current, title: video.reason, onclick: () => open(video.name) },
      name(video.name),
      element("small", { className: video.state }, video.state),
    );
  fill("videos", videos.filter((each) => each.name.toLowerCase().includes(wanted)).map(entry).map(item), "No videos.");
}

export function showInstances(lanes, chosen, choose) {
  const entry = ({ instance, colour }, number) =>
    row(
      { ariaCurrent: number === chosen, onclick: () => choose(number) },
      swatch(colour),
      name(instance),
      element("small", {}, number < 10 ? String((number + 1) % 10) : ""),
    );
  byId("instances").replaceChildren(...lanes.map(entry));
}

export function showPrompts(marks, colourOf, chosenName, remove) {
  const entry = (mark) =>
    row(
      { title: "Remove", onclick: () => remove(mark) },
      swatch(colourOf(mark.instance)),
      name(mark.instance),
      element("small", {}, `${mark.kind}${mark.is_between ? ", just before" : ""} ✕`),
    );
  fill("prompts", marks.map(entry).map(item), `Click on ${chosenName}, or drag a box. Shift-click what is not part of it.`);
}

export function showSuspects(video, current, colourOf, visit) {
  const entry = (suspect, number) =>
    row(
      { ariaCurrent: number === current, onclick: () => visit(number) },
      swatch(colourOf(suspect.instance)),
      element(
        "span",
        {},
        `${clock(video.time_s[suspect.row])} ${suspect.instance}`,
        element("small", {}, suspect.says + (suspect.frames > 1 ? `, for ${suspect.frames} frames` : "")),
      ),
    );
  const otherwise = video.suspects ? "Nothing looks wrong." : "Track the video to have it checked.";
  fill("suspects", (video.suspects ?? []).map(entry).map(item), otherwise);
  byId("suspects").children[current]?.scrollIntoView({ block: "nearest" });
}

/** An empty `text` hides the message. `offer` is a label and what its button does. */
export function say(text, { isError = false, offer } = {}) {
  const button = offer ? [element("button", { onclick: offer[1] }, offer[0])] : [];
  Object.assign(byId("message"), { hidden: !text, className: isError ? "error" : "" }).replaceChildren(text, ...button);
}
