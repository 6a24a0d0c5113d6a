// The frame with its masks, depth and marks, and the pointer's gestures on it.

import { UNNAMED, freshPen } from "./tools.js";

const DRAG_PIXELS = 6;

export class Picture {
  #canvas;
  #scene;
  #tint;
  #drag;

  /** `onGesture` gets a kind of mark and its position in source pixels. */
  constructor(canvas, onGesture) {
    this.#canvas = canvas;
    new ResizeObserver(() => this.#draw()).observe(canvas);
    canvas.oncontextmenu = (event) => event.preventDefault();
    canvas.onpointerdown = (event) => {
      if (!this.#scene) return;
      canvas.setPointerCapture(event.pointerId);
      this.#drag = { from: this.#source(event), to: this.#source(event) };
    };
    canvas.onpointermove = (event) => {
      if (!this.#drag) return;
      this.#drag.to = this.#source(event);
      this.#draw();
    };
    canvas.onpointerup = (event) => {
      if (!this.#drag) return;
      const [box, { from }] = [this.#box(), this.#drag];
      this.#drag = undefined;
      const isInside = from.every((value, axis) => value >= 0 && value <= this.#scene.size[axis]);
      if (box) onGesture("box", box);
      else if (isInside) onGesture(event.shiftKey || event.button === 2 ? "negative" : "point", from);
      this.#draw();
    };
  }

  /** `owners` has a byte for each pixel of `rgb`: 1 + the number of its lane, or 0. */
  show(scene) {
    this.#scene = scene;
    this.#tint = scene?.owners && tint(scene.owners, scene.rgb, scene.lanes);
    this.#draw();
  }

  get #fit() {
    const [width, height] = this.#scene.size;
    const { clientWidth, clientHeight } = this.#canvas;
    const scale = Math.min(clientWidth / width, clientHeight / height);
    return { scale, left: (clientWidth - scale * width) / 2, top: (clientHeight - scale * height) / 2 };
  }

  #source({ offsetX, offsetY }) {
    const { scale, left, top } = this.#fit;
    return [Math.round((offsetX - left) / scale), Math.round((offsetY - top) / scale)];
  }

  #box() {
    if (!this.#drag) return undefined;
    const { from, to } = this.#drag;
    const corner = (pick) => [0, 1].map((n) => Math.max(0, Math.min(pick(from[n], to[n]), this.#scene.size[n])));
    const [first, last] = [corner(Math.min), corner(Math.max)];
    return [0, 1].every((n) => (last[n] - first[n]) * this.#fit.scale >= DRAG_PIXELS) && [...first, ...last];
  }

  #draw() {
    const pen = freshPen(this.#canvas);
    if (!this.#scene) return;
    const { rgb, depth, size, marks, colour } = this.#scene;
    const { scale, left, top } = this.#fit;
    pen.translate(left, top);
    for (const [layer, opacity] of [[rgb, 1], [depth, 0.8], [this.#tint, 1]]) {
      pen.globalAlpha = opacity;
      if (layer) pen.drawImage(layer, 0, 0, size[0] * scale, size[1] * scale);
    }
    const box = this.#box();
    for (const mark of box ? [...marks, { kind: "box", position: box, colour }] : marks) {
      drawMark(pen, mark.kind, mark.position.map((value) => value * scale), mark.colour);
    }
  }
}

function drawMark(pen, kind, [x, y, x2, y2], colour) {
  const path = new Path2D();
  if (kind === "box") path.rect(x, y, x2 - x, y2 - y);
  if (kind === "point") path.arc(x, y, 5, 0, 2 * Math.PI);
  if (kind === "negative") path.addPath(new Path2D(`M${x - 6} ${y - 6}l12 12m0 -12l-12 12`));
  for (const [style, width] of [["#000c", 5], [kind === "box" ? colour : "#fff", 2]]) {
    Object.assign(pen, { strokeStyle: style, lineWidth: width, fillStyle: colour });
    pen.stroke(path);
  }
  if (kind === "point") pen.fill(path);
}

function tint(owners, { width, height }, lanes) {
  const tones = [...lanes, { colour: UNNAMED }].map(({ colour }) => colour.match(/\w\w/g).map((pair) => parseInt(pair, 16)));
  const image = new ImageData(width, height);
  owners.forEach((owner, at) => {
    if (!owner) return;
    const isInside = owners[at - 2] === owner && owners[at + 2] === owner
      && owners[at - 2 * width] === owner && owners[at + 2 * width] === owner;
    image.data.set(tones[owner - 1], 4 * at);
    image.data[4 * at + 3] = isInside ? 80 : 255;
  });
  const canvas = new OffscreenCanvas(width, height);
  canvas.getContext("2d").putImageData(image, 0, 0);
  return canvas;
}
