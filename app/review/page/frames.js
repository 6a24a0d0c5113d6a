// Fetches what the page shows of one video, and remembers the latest of it.

import { bitmap, bytes, call, json } from "./server.js";

const REMEMBERED = { thumbnail: 400, otherwise: 60 };

export class Frames {
  #name;
  #known = {};

  constructor(name) {
    this.#name = name;
  }

  rgb(row) {
    return this.#once(bitmap, "GET", "picture", row);
  }

  thumbnail(row) {
    return this.#once(bitmap, "GET", "thumbnail", row);
  }

  depth(row) {
    return this.#once(bitmap, "GET", "depth", row);
  }

  /** A byte for each pixel: 1 + the number of its lane, a higher one for an unnamed instrument, or 0. */
  owners(row) {
    return this.#once(bytes, "GET", "owners", row);
  }

  /** The pixels of one of those bytes, as a prompt's mask. */
  outline(row, label) {
    return json("GET", "outline", { video: this.#name, row, label });
  }

  /** Has the server do `work` on a frame before it is needed: "encode" or "read-ahead". */
  prepare(work, row) {
    return call("POST", work, { video: this.#name, row }).catch(() => {});
  }

  /** The owners after some prompts, each a lane's number and a request for a preview. */
  async previewed(row, prompts) {
    const owners = (await this.owners(row)).slice();
    for (const [lane, request] of prompts) {
      const mask = await this.#once(bytes, "POST", "preview", row, request);
      // A prompt takes its object from any other track, so no rim of that one stays.
      const balance = new Int32Array(256);
      owners.forEach((owner, at) => (balance[owner] += mask[at] ? 1 : -1));
      owners.forEach((owner, at) => {
        if (mask[at] || owner === lane + 1 || balance[owner] > 0) owners[at] = mask[at] ? lane + 1 : 0;
      });
    }
    return owners;
  }

  #once(read, method, path, row, body) {
    const [known, key] = [(this.#known[path] ??= new Map()), JSON.stringify([row, body])];
    if (!known.has(key)) {
      const answer = read(method, path, { video: this.#name, row }, body);
      answer.catch(() => known.delete(key));
      known.set(key, answer);
      if (known.size > (REMEMBERED[path] ?? REMEMBERED.otherwise)) known.delete(known.keys().next().value);
    }
    return known.get(key);
  }
}
