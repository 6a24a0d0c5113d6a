// A video's marks while they are being edited, with undo.

const identity = ({ row, instance, kind, position, mask }) => JSON.stringify([row, instance, kind, position, mask]);
const lacking = (marks, others) => {
  const known = new Set(others.map(identity));
  return marks.filter((mark) => !known.has(identity(mark)));
};

export const newMark = (row, instance, kind, position = []) => ({ row, instance, kind, position, mask: "" });

export class Draft {
  #past = [];
  #future = [];

  constructor(video) {
    this.rebase(video, false);
  }

  /** Takes the file as it is now. With `keepsEdits`, what was added and removed here is done to it again. */
  rebase({ marks, version, has_prompter }, keepsEdits) {
    const [added, removed] = keepsEdits ? [lacking(this.marks, this.saved), lacking(this.saved, this.marks)] : [[], []];
    // Undoing a step from before another's change would silently take that change out again.
    if (keepsEdits && version !== this.version) [this.#past, this.#future] = [[], []];
    // The prompter looks after a video without marks. Its first correction must not put an end to that.
    this.saved = marks.length || !has_prompter ? marks : [newMark(0, "", "auto")];
    this.marks = [...lacking(this.saved, removed), ...lacking(added, this.saved)];
    this.version = version;
  }

  get isChanged() {
    return lacking(this.marks, this.saved).length + lacking(this.saved, this.marks).length > 0;
  }

  get canUndo() {
    return this.#past.length > 0;
  }

  get canRedo() {
    return this.#future.length > 0;
  }

  isSaved(marks) {
    return !lacking(marks, this.saved).length;
  }

  /** The marks that make up an instance's prompt on a frame. */
  prompt(row, instance) {
    return this.marks.filter((m) => m.row === row && m.instance === instance && m.kind !== "auto" && !m.is_between);
  }

  add(mark) {
    const gives = (old) => [old.kind, mark.kind].includes("gone") || (old.kind === "box" && mark.kind === "box");
    this.change(this.prompt(mark.row, mark.instance).filter(gives), [mark]);
  }

  change(removed, added = []) {
    if (!removed.length && !added.length) return;
    this.#past.push({ marks: this.marks, at: added[0] ?? removed[0] });
    this.#future = [];
    this.marks = [...this.marks.filter((mark) => !removed.includes(mark)), ...added];
  }

  /** These return a mark at the place of the change, or nothing. */
  undo() {
    return this.#travel(this.#past, this.#future);
  }

  redo() {
    return this.#travel(this.#future, this.#past);
  }

  #travel(from, to) {
    const step = from.pop();
    if (!step) return undefined;
    to.push({ marks: this.marks, at: step.at });
    this.marks = step.marks;
    return step.at;
  }
}
