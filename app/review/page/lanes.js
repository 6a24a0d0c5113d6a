// What each lane of the timeline draws and does.

import { NONE } from "./label-draft.js";
import { shownPrediction } from "./labelling.js";
import { edit, go, onRedraw, state } from "./state.js";
import { Timeline } from "./timeline.js";
import { byId, clamp, clock, element, fill, latestOnly, name, paint, rowButton, small, swatch } from "./tools.js";

const [GROUND, CHOSEN, WARNING] = ["#0d1015", "#2b3341", "#ffb454"];
const HEIGHT = { labels: 34, prediction: 16, doubt: 20, instance: 20 };

/** The stretches as they would be if the boundary that is being dragged were let go. */
let dragged;
let hovered;

const showThumbnail = latestOnly(async (frames, row) => paint(byId("hover").firstChild, await frames.thumbnail(row)));

export const timeline = new Timeline(byId("timeline"), {
  onSeek: (row) => go(row),
  onHover(row, x) {
    const figure = Object.assign(byId("hover"), { hidden: row === undefined });
    if (figure.hidden) return;
    const above = document.querySelector("footer").getBoundingClientRect().top;
    Object.assign(figure.style, { left: `${clamp(x, 110, innerWidth - 110)}px`, top: `${above}px` });
    figure.lastChild.textContent = clock(state.video.time_s[row]);
    if (row !== hovered) showThumbnail(state.frames, (hovered = row)).catch(() => {});
  },
});

function hatching(pen) {
  const tile = new OffscreenCanvas(8, 8).getContext("2d");
  Object.assign(tile, { fillStyle: `${GROUND}70`, strokeStyle: `${GROUND}a0`, lineWidth: 3 }).fillRect(0, 0, 8, 8);
  tile.stroke(new Path2D("M-2 10l12 -12M-2 2l4 -4M6 10l4 -4"));
  return pen.createPattern(tile.canvas, "repeat");
}

function labelLane({ labels, video }) {
  const height = HEIGHT.labels;
  return {
    title: "Your labels",
    height,
    grips: state.task === "phases" ? labels.stretches.slice(1).map(({ start }) => start) : [],
    press: () => (state.task = "phases"),
    drag(from, to) {
      dragged = labels.withBoundary(from, to);
      go(to);
    },
    drop(from, to) {
      dragged = undefined;
      edit(labels, () => labels.moveBoundary(from, to));
    },
    draw({ pen, x, bar, width }) {
      const proposed = hatching(pen);
      bar(GROUND, 0, video.time_s.length, 1, height - 2);
      for (const { start, stop, phase, pieces } of (dragged ?? labels.stretches).filter((each) => each.phase !== NONE)) {
        const { title, colour } = video.phases[phase];
        bar(colour, start, stop, 1, height - 2);
        for (const piece of pieces.filter(({ isLabel }) => !isLabel)) bar(proposed, piece.start, piece.stop, 1, height - 2);
        if (start) bar("#fff9", start, start, 1, height - 2);
        const [left, right] = [Math.max(0, x(start)), Math.min(width, x(stop))];
        const text = [title, String(phase + 1)].find((each) => pen.measureText(each).width + 6 < right - left) ?? "";
        Object.assign(pen, { fillStyle: "#fff", strokeStyle: "#000a", lineWidth: 3, lineJoin: "round" });
        for (const write of ["strokeText", "fillText"]) pen[write](text, (left + right) / 2, height / 2 + 4);
      }
    },
  };
}

function predictionLane(title, stretches, { phases, time_s }) {
  return {
    title,
    height: HEIGHT.prediction,
    draw: ({ bar }) => stretches.forEach(([start, phase], at) => bar(phases[phase].colour, start, stretches[at + 1]?.[0] ?? time_s.length, 3, 10)),
  };
}

/** Each column of pixels shows its most doubtful frame, so that a short doubt does not vanish. */
function doubtLane(probability) {
  const height = HEIGHT.doubt;
  return {
    title: "Its doubt",
    height,
    draw({ pen, bar, width, first, count }) {
      bar(GROUND, 0, probability.length, 1, height - 2);
      pen.fillStyle = WARNING;
      for (let column = 0; column < width; column++) {
        const [start, stop] = [column, column + 1].map((at) => first + (at / width) * count);
        const doubt = 1 - Math.min(1, ...probability.slice(Math.floor(start), Math.ceil(stop)));
        pen.fillRect(column, height - 1, 1, -doubt * (height - 2));
      }
    },
  };
}

function instanceLane({ instance, colour, runs, proposed }, number) {
  const [{ video, prompts }, height] = [state, HEIGHT.instance];
  return {
    height,
    press: () => (state.chosen = number),
    draw({ pen, x, bar }) {
      bar(number === state.chosen ? CHOSEN : GROUND, 0, video.time_s.length, 1, height - 2);
      for (const [start, stop] of runs) bar(`${colour}a0`, start, stop, 4, height - 9);
      for (const at of proposed) bar(colour, at + 0.5, at + 0.5, 2, height - 6);
      for (const each of video.suspects ?? []) {
        if (each.instance === instance) bar(WARNING, each.row, each.row + each.frames, height - 4, 3);
        if (!each.instance && !number) bar(WARNING, each.row, each.row + each.frames, -2, 3);
      }
      for (const mark of prompts.content.filter((m) => m.instance === instance && m.kind !== "auto")) {
        const outline = mark.kind === "gone" ? "m-4 -4l8 8m0 -8l-8 8" : "m0 -5l5 5l-5 5l-5 -5z";
        const path = new Path2D(`M${x(mark.row + 0.5)} ${height / 2}${outline}`);
        Object.assign(pen, { fillStyle: "#fff", strokeStyle: mark.kind === "gone" ? "#fff" : "#000", lineWidth: 1.5 });
        pen.fill(path);
        pen.stroke(path);
      }
    },
  };
}

/** While phases are labelled, the instances that are ever in view are shown as thin clues. */
function clueLane({ instance, colour, runs }) {
  return { title: instance, height: 13, draw: ({ bar }) => runs.forEach(([start, stop]) => bar(`${colour}a0`, start, stop, 4, 5)) };
}

function titledLanes() {
  const [{ video }, prediction] = [state, shownPrediction()];
  if (state.task !== "phases") return [labelLane(state)];
  return [
    labelLane(state),
    prediction && predictionLane("Prediction", prediction.stretches, video),
    prediction?.before && predictionLane("Before retraining", prediction.before, video),
    prediction?.probability && doubtLane(prediction.probability),
    ...video.lanes.filter(({ runs }) => runs.length).map(clueLane),
  ].filter(Boolean);
}

function laneTitle([title, height]) {
  const made = element("small", {}, title);
  made.style.lineHeight = `${height}px`;
  return made;
}

onRedraw(
  () => {
    const { video, row, chosen, task } = state;
    if (!video) return timeline.show(undefined);
    const [titled, instances] = [titledLanes(), task === "instruments" ? video.lanes : []];
    fill("phase-names", titled.map(({ title, height }) => [title, height]), laneTitle);
    fill(
      "instances",
      instances.map(({ instance, colour }, number) => [instance, colour, number === chosen]),
      ([instance, colour, ariaCurrent], number) =>
        rowButton(() => go(state.row, number), { ariaCurrent }, swatch(colour), name(instance), small(number < 10 ? String((number + 1) % 10) : "")),
    );
    return timeline.show({ name: video.name, time_s: video.time_s, row, lanes: [...titled, ...instances.map(instanceLane)] });
  },
  { always: true },
);
