// The time axis with its zoom, and the pointer's gestures on the lanes below it.

import { clamp, clock, freshPen, lastUpTo } from "./tools.js";

const FEWEST_FRAMES = 20;
const GRIP_PIXELS = 6;
const AXIS_HEIGHT = 20;
const TICKS_S = [1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 7200];

export class Timeline {
  #canvas;
  #shown;
  #drag;
  #first = 0;
  #count = 1;

  /**
   * `onSeek` gets a frame. `onHover` gets one and the pointer's x, or nothing when the pointer leaves.
   *
   * A lane has a `height` and `draw(brush)`. It may have `press()`, and `grips`: frames that can be dragged,
   * for which it has `drag(from, to)` and `drop(from, to)`.
   */
  constructor(canvas, { onSeek, onHover }) {
    this.#canvas = canvas;
    new ResizeObserver(() => this.#draw()).observe(canvas);
    canvas.onpointerdown = (event) => {
      if (!this.#shown) return;
      canvas.setPointerCapture(event.pointerId);
      const lane = this.#laneAt(event);
      this.#drag = { lane, from: this.#gripAt(event), x: event.offsetX };
      lane?.press?.();
      onSeek(this.#drag.from ?? Math.floor(this.#frameAt(event)));
    };
    canvas.onpointermove = (event) => {
      if (!this.#shown) return;
      const [drag, frame] = [this.#drag, this.#frameAt(event)];
      canvas.style.cursor = (drag ? drag.from : this.#gripAt(event)) === undefined ? "pointer" : "col-resize";
      onHover(Math.floor(frame), event.clientX);
      if (!drag) return;
      if (drag.from === undefined) onSeek(Math.floor(frame));
      else if (drag.to !== undefined || Math.abs(event.offsetX - drag.x) > 2) drag.lane.drag(drag.from, (drag.to = Math.round(frame)));
    };
    canvas.onlostpointercapture = () => {
      const { lane, from, to } = this.#drag ?? {};
      this.#drag = undefined;
      if (to !== undefined) lane.drop(from, to);
    };
    canvas.onpointerleave = () => onHover();
    canvas.onwheel = (event) => {
      if (!this.#shown) return;
      event.preventDefault();
      if (Math.abs(event.deltaX) > Math.abs(event.deltaY)) this.#scrollTo(this.#first + (event.deltaX / canvas.clientWidth) * this.#count);
      else this.zoom(1.003 ** -event.deltaY, this.#frameAt(event));
    };
  }

  /** `shown` has a video's `name` and `time_s`, the current `row`, and the `lanes`. */
  show(shown) {
    const [isNew, hasMoved] = [shown?.name !== this.#shown?.name, shown?.row !== this.#shown?.row];
    this.#shown = shown;
    if (!shown) return this.#draw();
    if (isNew) this.#count = shown.time_s.length;
    this.#canvas.style.height = `${shown.lanes.reduce((sum, { height }) => sum + height, AXIS_HEIGHT)}px`;
    const isVisible = shown.row >= this.#first && shown.row + 1 <= this.#first + this.#count;
    return this.#scrollTo(isVisible || !hasMoved ? this.#first : shown.row - this.#count / 2);
  }

  /** The frame `around` stays where it is. */
  zoom(factor, around = this.#shown.row + 0.5) {
    const [across, frames] = [(around - this.#first) / this.#count, this.#shown.time_s.length];
    this.#count = Math.min(frames, Math.max(FEWEST_FRAMES, this.#count / factor));
    this.#scrollTo(around - across * this.#count);
  }

  #frameAt({ offsetX }) {
    return clamp(this.#first + (offsetX / this.#canvas.clientWidth) * this.#count, 0, this.#shown.time_s.length - 0.51);
  }

  #x(frame) {
    return ((frame - this.#first) / this.#count) * this.#canvas.clientWidth;
  }

  #laneAt({ offsetY }) {
    let top = AXIS_HEIGHT;
    return this.#shown.lanes.find(({ height }) => offsetY >= top && offsetY < (top += height));
  }

  #gripAt(event) {
    const distance = (frame) => Math.abs(this.#x(frame) - event.offsetX);
    const near = (this.#laneAt(event)?.grips ?? []).filter((frame) => distance(frame) <= GRIP_PIXELS);
    return near.sort((a, b) => distance(a) - distance(b))[0];
  }

  #scrollTo(first) {
    this.#first = clamp(first, 0, this.#shown.time_s.length - this.#count);
    this.#draw();
  }

  #draw() {
    const pen = freshPen(this.#canvas);
    if (!this.#shown) return;
    const { time_s, row, lanes } = this.#shown;
    const [first, count, width] = [this.#first, this.#count, this.#canvas.clientWidth];
    const x = (frame) => ((frame - first) / count) * width;
    const bar = (style, start, stop, top, depth) => {
      if (stop < first || start > first + count) return;
      pen.fillStyle = style;
      pen.fillRect(x(start), top, Math.max(1.5, x(stop) - x(start)), depth);
    };

    Object.assign(pen, { font: "11px system-ui, sans-serif", textAlign: "center", fillStyle: "#97a1b2" });
    const [fromS, toS] = [first, Math.min(first + count, time_s.length - 1)].map((frame) => time_s[Math.floor(frame)]);
    const tickS = TICKS_S.find((step) => (step / (toS - fromS)) * width > 70) ?? TICKS_S.at(-1);
    const ticks = new Set();
    for (let time = (Math.floor(fromS / tickS) + 1) * tickS; time <= toS; time += tickS) ticks.add(lastUpTo(time_s, time - 0.002) + 1);
    for (const at of ticks) pen.fillText(clock(time_s[at]), x(at + 0.5), AXIS_HEIGHT - 6);

    let top = AXIS_HEIGHT;
    for (const lane of lanes) {
      pen.save();
      pen.translate(0, top);
      lane.draw({ pen, x, bar, width, first, count });
      pen.restore();
      top += lane.height;
    }
    bar("#fff", row + 0.5, row + 0.5, AXIS_HEIGHT - 3, top);
    this.#canvas.dataset.shows = `${Math.round(first)} ${Math.round(count)}`;
  }
}
