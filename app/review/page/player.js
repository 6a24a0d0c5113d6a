// Playing, the time field, and the moment in the address.

import { go, lastRow, onRedraw, redraw, state } from "./state.js";
import { byId, clamp, clock, element, lastUpTo, pause, say } from "./tools.js";

const SPEEDS = [1, 2, 4, 8, 16, 32, 64];
const FIRST_SPEED = 8;
const TICK_MS = 30;
/** Browsers refuse to change the address more than a few times a second. */
const ADDRESS_MS = 150;

let [playing, addressing] = [0, 0];

export const rowAt = (seconds) => lastUpTo(state.video.time_s, seconds + 0.002);

/** Follows the clock, and skips the frames that there is no time to show. */
export async function play() {
  const own = ++playing;
  state.isPlaying = !state.isPlaying;
  if (state.isPlaying && state.row === lastRow()) state.row = 0;
  let [seconds, row, then] = [undefined, undefined, performance.now()];
  redraw();
  while (state.isPlaying && own === playing) {
    const [{ time_s }, now] = [state.video, performance.now()];
    seconds = (row === state.row ? seconds : time_s[state.row]) + ((now - then) / 1000) * byId("speed").value;
    [row, then] = [rowAt(seconds), now];
    state.isPlaying = row < lastRow();
    await Promise.all([(row !== state.row || !state.isPlaying) && go(row), pause(TICK_MS)]).catch((error) => {
      state.isPlaying = false;
      throw error;
    });
  }
}

export function changeSpeed(steps) {
  byId("speed").selectedIndex = clamp(byId("speed").selectedIndex + steps, 0, SPEEDS.length - 1);
}

/** Returns the seconds in `1:02:30`, `12:30` or `750`, or NaN. */
function secondsIn(text) {
  const isTime = /^(\d+:)?(\d+:)?\d+([.,]\d+)?$/.test(text);
  return isTime ? text.replace(",", ".").split(":").reduce((above, field) => 60 * above + Number(field), 0) : NaN;
}

export function address() {
  const { video, row, task } = state;
  return new URLSearchParams({ video: video.name, t: video.time_s[row], task });
}

/** A link may also have only a video's name after its #. */
export function addressed(link) {
  const given = new URLSearchParams(new URL(link).hash.slice(1));
  return given.has("video") ? Object.fromEntries(given) : { video: [...given.keys()][0] };
}

byId("speed").append(...SPEEDS.map((value) => element("option", { value, selected: value === FIRST_SPEED }, `${value}×`)));
byId("time").onfocus = ({ target }) => target.select();
byId("time").onblur = redraw;
byId("time").onkeydown = ({ key, target }) => {
  if (key !== "Enter" || !state.video) return;
  const [text, end] = [target.value.trim(), state.video.time_s.at(-1)];
  const seconds = secondsIn(text);
  if (!(seconds <= end + 1)) return say(`“${text}” is not a time up to ${clock(end)}. Write 12:30, 1:02:30, or seconds.`, { isError: true });
  say("");
  target.blur();
  go(rowAt(seconds));
};

onRedraw(() => {
  const { video, row, isPlaying } = state;
  byId("play").textContent = isPlaying ? "Pause" : "Play";
  if (document.activeElement !== byId("time")) byId("time").value = clock(video.time_s[row]);
  byId("clock").textContent = `of ${clock(video.time_s.at(-1))} · frame ${video.source_frame[row]}`;
  byId("show-depth").disabled = !video.has_depth;
  clearTimeout(addressing);
  addressing = setTimeout(() => state.video && history.replaceState(null, "", `#${address()}`), ADDRESS_MS);
});
