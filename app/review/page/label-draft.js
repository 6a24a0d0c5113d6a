// A video's phase labels while they are being edited.
//
// The content has a phase and an origin for each frame. Where there is no label, a phase is only proposed:
// the model's, or else that of the label before, running on. A proposal is never saved.

import { Draft } from "./draft.js";
import { runsOf } from "./tools.js";

export const NONE = -1;

/** One value for each frame, from the server's stretches: `[row, phase, origin]`. */
export function perFrame(stretches, frames, field = 1) {
  const values = new Array(frames);
  stretches.forEach((stretch, at) => values.fill(stretch[field], stretch[0], stretches[at + 1]?.[0]));
  return values;
}

export class LabelDraft extends Draft {
  #frames;
  #predicted;
  #origin = "";
  #known = {};

  constructor(video) {
    super();
    this.#frames = video.time_s.length;
  }

  /** `prediction` is undefined while none is shown. */
  propose(prediction) {
    this.#predicted = prediction?.stretches ? perFrame(prediction.stretches, this.#frames) : undefined;
    [this.#origin, this.#known] = [`prediction of ${prediction?.model}`, {}];
  }

  read({ stretches }) {
    return { phase: perFrame(stretches, this.#frames), origin: perFrame(stretches, this.#frames, 2) };
  }

  /** Each is a start, a stop, a phase and an origin. */
  get changes() {
    const [now, then] = [this.content, this.saved];
    const key = (row) => (now.phase[row] === then.phase[row] && now.origin[row] === then.origin[row] ? "" : `${now.phase[row]} ${now.origin[row]}`);
    const changed = runsOf(this.#frames, key).filter(({ start }) => key(start));
    return changed.map(({ start, stop }) => [start, stop, now.phase[start], now.origin[start]]);
  }

  applied(changes) {
    if (!changes.length) return this.saved;
    const [phase, origin] = [[...this.saved.phase], [...this.saved.origin]];
    for (const [start, stop, ...values] of changes) [phase, origin].forEach((each, at) => each.fill(values[at], start, stop));
    return { phase, origin };
  }

  get forServer() {
    const { phase, origin } = this.content;
    return runsOf(this.#frames, (row) => `${phase[row]} ${origin[row]}`).map(({ start }) => [start, phase[start], origin[start]]);
  }

  /** The runs of one phase, each cut into `pieces` that are all labelled or all proposed. */
  get stretches() {
    if (this.#known.content !== this.content) this.#known = { content: this.content, stretches: this.#stretchesOf(this.content) };
    return this.#known.stretches;
  }

  stretchAt(row) {
    return this.stretches.findLast(({ start }) => start <= row);
  }

  /** Makes labels of what is proposed between each `start` and `stop`. */
  accept(spans) {
    const writes = this.stretches.flatMap(({ phase, pieces }) =>
      pieces
        .filter(({ isLabel }) => !isLabel && phase !== NONE)
        .flatMap((piece) => spans.map(({ start, stop }) => [Math.max(start, piece.start), Math.min(stop, piece.stop), phase])),
    );
    return this.#write(writes, spans[0]?.start);
  }

  /** Makes `phase` start at a frame. A label that was running on ends there. */
  start(row, phase) {
    const [here, before] = [this.stretchAt(row), this.stretches.findLast(({ start }) => start < row)];
    if (here.phase === phase && here.start < row) {
      return here.start ? this.moveBoundary(here.start, row) : this.#write([[row, row + 1, phase]], row);
    }
    const runsOn = before?.pieces.find((piece, at) => at && !piece.isLabel && piece.start < row && row <= piece.stop);
    const piece = here.pieces.findLast(({ start }) => start <= row);
    const closed = runsOn ? [[runsOn.start, row, before.phase]] : [];
    return this.#write([...closed, [row, piece.isLabel ? piece.stop : row + 1, phase]], row);
  }

  /** The frames that change their phase become labels, and so do those on either side of the boundary. */
  moveBoundary(from, to) {
    return this.#write(this.#moved(from, to), to);
  }

  /** The stretches as they would be after that. */
  withBoundary(from, to) {
    return this.#stretchesOf(this.#written(this.#moved(from, to)));
  }

  /** Gives the stretch at a frame to the one before it, or to the one after it if it is the first. */
  merge(row) {
    const at = this.stretches.indexOf(this.stretchAt(row));
    const [{ start, stop }, neighbour] = [this.stretches[at], this.stretches[at ? at - 1 : 1]];
    return this.#write([[start, stop, neighbour?.phase ?? NONE]], row);
  }

  unlabel(row) {
    const { start, stop } = this.stretchAt(row);
    return this.#write([[start, stop, NONE]], row);
  }

  #moved(from, to) {
    const [left, right] = [this.stretchAt(from - 1), this.stretchAt(from)];
    const at = Math.max(left.start + 1, Math.min(to, right.stop - 1));
    return [[Math.min(from, at - 1), at, left.phase], [at, Math.max(from, at + 1), right.phase]];
  }

  #write(writes, row) {
    const content = this.#written(writes);
    return content.phase.some((phase, at) => phase !== this.content.phase[at]) ? this.commit(content, { row }) : undefined;
  }

  /** A new label that agrees with the prediction on the screen is recorded as having begun as that. */
  #written(writes) {
    const [phase, origin] = [[...this.content.phase], [...this.content.origin]];
    for (const [start, stop, value] of writes) {
      for (let row = start; row < stop; row++) {
        if (phase[row] !== value) [phase[row], origin[row]] = [value, this.#predicted?.[row] === value ? this.#origin : ""];
      }
    }
    return { phase, origin };
  }

  #stretchesOf({ phase }) {
    const [shown, predicted] = [[...phase], (row) => this.#predicted?.[row] ?? NONE];
    for (let row = 0; row < shown.length; row++) {
      if (phase[row] === NONE) shown[row] = row && predicted(row) === predicted(row - 1) ? shown[row - 1] : predicted(row);
    }
    return runsOf(shown.length, (row) => shown[row]).map(({ start, stop }) => {
      const pieces = runsOf(stop - start, (at) => phase[start + at] === NONE).map((run) => (
        { start: start + run.start, stop: start + run.stop, isLabel: phase[start + run.start] !== NONE }
      ));
      return { start, stop, phase: shown[start], pieces, isLabel: pieces.every(({ isLabel }) => isLabel) };
    });
  }
}
