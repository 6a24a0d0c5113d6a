// A lane for each instance: where it is tracked, prompted and suspect.

import { clock, freshPen } from "./tools.js";

const FEWEST_FRAMES = 20;
const TICKS_S = [1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600];

export class Timeline {
  #canvas;
  #shown;
  #first = 0;
  #count = 1;

  /** `onSeek` gets a frame, and the number of the lane that was pressed, if any. */
  constructor(canvas, onSeek) {
    this.#canvas = canvas;
    new ResizeObserver(() => this.#draw()).observe(canvas);
    canvas.onpointerdown = (event) => {
      canvas.setPointerCapture(event.pointerId);
      onSeek(Math.floor(this.#frameAt(event)), Math.floor(event.offsetY / this.#lane) - 1);
    };
    canvas.onpointermove = (event) => event.buttons && onSeek(Math.floor(this.#frameAt(event)));
    canvas.onwheel = (event) => {
      if (!this.#shown) return;
      event.preventDefault();
      const [under, length] = [this.#frameAt(event), this.#shown.video.time_s.length];
      this.#count = Math.min(length, Math.max(FEWEST_FRAMES, this.#count * 1.003 ** event.deltaY));
      this.#scrollTo(under - (this.#count * event.offsetX) / canvas.clientWidth);
    };
  }

  show(shown) {
    if (shown && shown.video.name !== this.#shown?.video.name) this.#count = shown.video.time_s.length;
    this.#shown = shown;
    if (!shown) return this.#draw();
    const isVisible = shown.row >= this.#first && shown.row + 1 <= this.#first + this.#count;
    return this.#scrollTo(isVisible ? this.#first : shown.row - this.#count / 2);
  }

  get #lane() {
    return parseFloat(getComputedStyle(this.#canvas).getPropertyValue("--lane"));
  }

  #frameAt({ offsetX }) {
    return this.#first + (offsetX / this.#canvas.clientWidth) * this.#count;
  }

  #scrollTo(first) {
    this.#first = Math.max(0, Math.min(first, this.#shown.video.time_s.length - this.#count));
    this.#draw();
  }

  #draw() {
    const pen = freshPen(this.#canvas);
    if (!this.#shown) return;
    const { video, marks, row, chosen } = this.#shown;
    const [width, height] = [this.#canvas.clientWidth, this.#lane];
    const x = (frame) => ((frame - this.#first) / this.#count) * width;
    const bar = (style, start, stop, top, depth) => {
      pen.fillStyle = style;
      pen.fillRect(x(start), top, Math.max(1.5, x(stop) - x(start)), depth);
    };

    pen.font = "11px system-ui, sans-serif";
    pen.textAlign = "center";
    for (const each of (video.suspects ?? []).filter(({ instance }) => !instance)) {
      bar("#ffb454", each.row, each.row + each.frames, height - 4, 3);
    }
    video.lanes.forEach(({ instance, colour, runs, proposed }, number) => {
      const top = (number + 1) * height;
      bar(number === chosen ? "#2b3341" : "#0d1015", 0, video.time_s.length, top + 1, height - 2);
      for (const [start, stop] of runs) bar(`${colour}a0`, start, stop, top + 4, height - 9);
      for (const at of proposed) bar(colour, at + 0.5, at + 0.5, top + 2, height - 6);
      for (const each of video.suspects ?? []) {
        if (each.instance === instance) bar("#ffb454", each.row, each.row + each.frames, top + height - 4, 3);
      }
      for (const mark of marks.filter((m) => m.instance === instance && m.kind !== "auto")) {
        const outline = mark.kind === "gone" ? "m-4 -4l8 8m0 -8l-8 8" : "m0 -5l5 5l-5 5l-5 -5z";
        const path = new Path2D(`M${x(mark.row + 0.5)} ${top + height / 2}${outline}`);
        Object.assign(pen, { fillStyle: "#fff", strokeStyle: mark.kind === "gone" ? "#fff" : "#000", lineWidth: 1.5 });
        pen.fill(path);
        pen.stroke(path);
      }
    });

    const visibleS = ((video.time_s.at(-1) - video.time_s[0]) * this.#count) / video.time_s.length;
    const tickS = TICKS_S.find((step) => (step / visibleS) * width > 70) ?? TICKS_S.at(-1);
    pen.fillStyle = "#97a1b2";
    video.time_s.forEach((time, at) => {
      const isTick = at && Math.floor(time / tickS) > Math.floor(video.time_s[at - 1] / tickS);
      if (isTick) pen.fillText(clock(time), x(at + 0.5), height - 6);
    });
    bar("#fff", row + 0.5, row + 0.5, height - 3, height * video.lanes.length + 3);
  }
}
