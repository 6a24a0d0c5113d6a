// A video's marks while they are being edited.

import { Draft } from "./draft.js";

const identity = ({ row, instance, kind, position, mask }) => JSON.stringify([row, instance, kind, position, mask]);
const lacking = (marks, others) => {
  const known = new Set(others.map(identity));
  return marks.filter((mark) => !known.has(identity(mark)));
};

export const newMark = (row, instance, kind, position = [], mask = "") => ({ row, instance, kind, position, mask });

export class PromptDraft extends Draft {
  #video;

  constructor(video) {
    super();
    this.#video = video;
  }

  /** The prompter looks after a video without marks. Its first correction must not put an end to that. */
  read({ marks }) {
    return marks.length || !this.#video.has_prompter ? marks : [newMark(0, "", "auto")];
  }

  /** Each is a mark, and whether it was added or removed. */
  get changes() {
    const [added, removed] = [lacking(this.content, this.saved), lacking(this.saved, this.content)];
    return [...added.map((mark) => [mark, true]), ...removed.map((mark) => [mark, false])];
  }

  applied(changes) {
    const [added, removed] = [true, false].map((wanted) => changes.filter(([, isAdded]) => isAdded === wanted).map(([mark]) => mark));
    return changes.length ? [...lacking(this.saved, removed), ...lacking(added, this.saved)] : this.saved;
  }

  get forServer() {
    return this.content;
  }

  /** The marks that make up an instance's prompt on a frame. */
  prompt(row, instance) {
    return this.content.filter((m) => m.row === row && m.instance === instance && m.kind !== "auto" && !m.is_between);
  }

  /** What the server needs to preview an instance's mask on a frame. */
  preview(row, instance) {
    const earlier = this.content.filter((m) => m.row < row || (m.row === row && (m.is_between || m.kind === "auto")));
    const last = earlier.filter((m) => m.instance === instance && m.kind !== "auto").sort((a, b) => a.row - b.row).at(-1);
    const isFollowed = Boolean(last) && last.kind !== "gone";
    const isHandedOver = earlier.some((m) => m.kind === "auto" && ["", instance].includes(m.instance));
    const marks = this.prompt(row, instance).filter((mark) => !mark.problem);
    return { instance, marks, is_followed: isFollowed, is_proposed: isFollowed || isHandedOver || marks.length > 0 };
  }

  /** Adds marks, in place of any that they contradict, and takes out those that are `removed`. */
  change(added, removed = []) {
    const gives = (old, mark) => [old.kind, mark.kind].includes("gone") || mark.kind === "mask" || (old.kind === "box" && mark.kind === "box");
    const replaced = added.filter((m) => m.kind !== "auto").flatMap((mark) => this.prompt(mark.row, mark.instance).filter((old) => gives(old, mark)));
    const [first] = [...added, ...removed];
    if (!first) return undefined;
    const lane = this.#video.lanes.findIndex(({ instance }) => instance === first.instance);
    const place = first.kind === "auto" ? {} : { row: first.row, lane };
    return this.commit([...lacking(this.content, [...removed, ...replaced, ...added]), ...added], place);
  }
}
