// The frame with its masks, depth and marks, and the pointer's gestures on it.

import { UNNAMED, clamp, freshPen } from "./tools.js";

const DRAG_PIXELS = 6;
const MOST_ZOOM = 12;

export class Picture {
  #canvas;
  #scene;
  #tint;
  #drag;
  #zoom = 1;
  /** The point in the canvas's middle, as fractions of the frame. */
  #centre = [0.5, 0.5];

  /** `onGesture` gets a kind of mark and its position in source pixels. */
  constructor(canvas, onGesture) {
    this.#canvas = canvas;
    new ResizeObserver(() => this.#draw()).observe(canvas);
    canvas.oncontextmenu = (event) => event.preventDefault();
    canvas.onwheel = (event) => {
      event.preventDefault();
      this.zoom(1.002 ** -event.deltaY, event);
    };
    canvas.onpointerdown = (event) => {
      if (!this.#scene) return;
      canvas.setPointerCapture(event.pointerId);
      const pans = !this.#scene.takesMarks || event.button === 1 || event.altKey;
      const kind = pans ? "pan" : event.shiftKey || event.button === 2 ? "negative" : "point";
      this.#drag = { kind, from: this.#source(event), to: this.#source(event) };
    };
    canvas.onpointermove = (event) => {
      if (!this.#drag) return;
      this.#drag.to = this.#source(event);
      if (this.#drag.kind === "pan") this.pan(-event.movementX, -event.movementY);
      else this.#draw();
    };
    canvas.onpointerup = () => {
      if (!this.#drag || !this.#scene) return;
      const [box, { kind, from }] = [this.#box(), this.#drag];
      this.#drag = undefined;
      const isInside = from.every((value, axis) => value >= 0 && value <= this.#scene.size[axis]);
      if (box) onGesture("box", box);
      else if (isInside && kind !== "pan") onGesture(kind, from);
      this.#draw();
    };
  }

  /** `owners` has a byte for each pixel of `rgb`, as Frames gives them. */
  show(scene) {
    if (scene?.owners !== this.#scene?.owners) this.#tint = scene?.owners && tint(scene.owners, scene.rgb, scene.lanes);
    this.#scene = scene;
    if (!scene) [this.#zoom, this.#centre] = [1, [0.5, 0.5]];
    this.#draw();
  }

  /** What lies under the pointer of `event`, or else in the middle, stays there. */
  zoom(factor, event) {
    if (!this.#scene) return;
    const old = this.#zoom;
    this.#zoom = clamp(old * factor, 1, MOST_ZOOM);
    const away = event ? [event.offsetX - this.#canvas.clientWidth / 2, event.offsetY - this.#canvas.clientHeight / 2] : [0, 0];
    this.pan(...away.map((pixels) => pixels * (this.#zoom / old - 1)));
  }

  /** Moves the view by so many pixels of the screen, as far as the frame reaches. */
  pan(...pixels) {
    if (!this.#scene) return;
    const room = [this.#canvas.clientWidth, this.#canvas.clientHeight];
    this.#centre = this.#centre.map((at, axis) => {
      const length = this.#scene.size[axis] * this.#fit.scale;
      const margin = Math.min(0.5, room[axis] / 2 / length);
      return clamp(at + pixels[axis] / length, margin, 1 - margin);
    });
    this.#draw();
  }

  get #fit() {
    const [width, height] = this.#scene.size;
    const { clientWidth, clientHeight } = this.#canvas;
    const scale = this.#zoom * Math.min(clientWidth / width, clientHeight / height);
    return { scale, left: clientWidth / 2 - scale * width * this.#centre[0], top: clientHeight / 2 - scale * height * this.#centre[1] };
  }

  #source({ offsetX, offsetY }) {
    const { scale, left, top } = this.#fit;
    return [Math.round((offsetX - left) / scale), Math.round((offsetY - top) / scale)];
  }

  /** SAM 2 has no negative box, so dragging with Shift stays a negative point. */
  #box() {
    if (this.#drag?.kind !== "point") return undefined;
    const { from, to } = this.#drag;
    const corner = (pick) => [0, 1].map((n) => clamp(pick(from[n], to[n]), 0, this.#scene.size[n]));
    const [first, last] = [corner(Math.min), corner(Math.max)];
    return [0, 1].every((n) => (last[n] - first[n]) * this.#fit.scale >= DRAG_PIXELS) && [...first, ...last];
  }

  #draw() {
    const pen = freshPen(this.#canvas);
    if (!this.#scene) return;
    const { rgb, depth, size, marks, colour, tags } = this.#scene;
    const { scale, left, top } = this.#fit;
    pen.translate(left, top);
    for (const [layer, opacity] of [[rgb, 1], [depth, 0.8], [this.#tint, 1]]) {
      pen.globalAlpha = opacity;
      if (layer) pen.drawImage(layer, 0, 0, size[0] * scale, size[1] * scale);
    }
    Object.assign(pen, { font: "12px system-ui, sans-serif", textAlign: "center", fillStyle: "#fff", strokeStyle: "#000", lineWidth: 3 });
    for (const { text, x, y } of tags) {
      for (const write of ["strokeText", "fillText"]) pen[write](text, x * size[0] * scale, y * size[1] * scale);
    }
    const box = this.#box();
    for (const mark of box ? [...marks, { kind: "box", position: box, colour }] : marks) {
      drawMark(pen, mark, mark.position.map((value) => value * scale));
    }
  }
}

/** A mark on an image just before this frame is dashed and hollow. */
function drawMark(pen, { kind, colour, is_between }, [x, y, x2, y2]) {
  const path = new Path2D();
  if (kind === "box") path.rect(x, y, x2 - x, y2 - y);
  if (kind === "point") path.arc(x, y, is_between ? 8 : 5, 0, 2 * Math.PI);
  if (kind === "negative") path.addPath(new Path2D(`M${x - 6} ${y - 6}l12 12m0 -12l-12 12`));
  pen.setLineDash(is_between ? [4, 3] : []);
  for (const [style, width] of [["#000c", 5], [kind === "box" || is_between ? colour : "#fff", 2]]) {
    Object.assign(pen, { strokeStyle: style, lineWidth: width, fillStyle: colour });
    pen.stroke(path);
  }
  if (kind === "point" && !is_between) pen.fill(path);
}

function tint(owners, { width, height }, lanes) {
  const tones = [...lanes, { colour: UNNAMED }].map(({ colour }) => colour.match(/\w\w/g).map((pair) => parseInt(pair, 16)));
  const image = new ImageData(width, height);
  for (let at = 0, { data } = image; at < owners.length; at++) {
    const owner = owners[at];
    if (!owner) continue;
    const isInside = owners[at - 2] === owner && owners[at + 2] === owner
      && owners[at - 2 * width] === owner && owners[at + 2 * width] === owner;
    const tone = tones[Math.min(owner, tones.length) - 1];
    for (let channel = 0; channel < 3; channel++) data[4 * at + channel] = tone[channel];
    data[4 * at + 3] = isInside ? 80 : 255;
  }
  const canvas = new OffscreenCanvas(width, height);
  canvas.getContext("2d").putImageData(image, 0, 0);
  return canvas;
}
