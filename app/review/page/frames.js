// Fetches what the picture shows of one video, and remembers the latest of it.

import { bitmap, bytes, call } from "./tools.js";

const REMEMBERED = 60;

export class Frames {
  #video;
  #known = new Map();

  constructor(video) {
    this.#video = video;
  }

  rgb(row) {
    return this.#once(bitmap, "GET", "picture", row);
  }

  depth(row) {
    return this.#once(bitmap, "GET", "depth", row);
  }

  encode(row) {
    return call("POST", "encode", { video: this.#video.name, row });
  }

  /** The tracked masks. `prompts` has marks by lane number, whose masks take the place of the tracked ones. */
  async owners(row, prompts) {
    const owners = (await this.#once(bytes, "GET", "owners", row)).slice();
    for (const [lane, marks] of prompts) {
      const mask = marks[0].kind === "gone" ? [] : await this.#once(bytes, "POST", "preview", row, marks);
      owners.forEach((owner, at) => {
        if (mask[at] || owner === lane + 1) owners[at] = mask[at] ? lane + 1 : 0;
      });
    }
    return owners;
  }

  #once(read, method, path, row, body) {
    const key = JSON.stringify([path, row, body]);
    if (!this.#known.has(key)) {
      const answer = read(method, path, { video: this.#video.name, row }, body);
      answer.catch(() => this.#known.delete(key));
      this.#known.set(key, answer);
      if (this.#known.size > REMEMBERED) this.#known.delete(this.#known.keys().next().value);
    }
    return this.#known.get(key);
  }
}
