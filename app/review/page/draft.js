// The content of a file while it is being edited, with undo.

/** A subclass has `read` for the server's form, `changes` since `saved`, and `applied` for such changes. */
export class Draft {
  #past = [];
  #future = [];

  /** Takes the file as it is now, and does the unsaved `changes` to it again. */
  rebase(file, changes = this.saved ? this.changes : []) {
    // Undoing a step from before another's change would silently take that change out again.
    if (file.version !== this.version) [this.#past, this.#future] = [[], []];
    Object.assign(this, { saved: this.read(file), version: file.version, problem: file.problem });
    this.content = this.applied(changes);
  }

  get isChanged() {
    return this.content !== this.saved && this.changes.length > 0;
  }

  get canUndo() {
    return this.#past.length > 0;
  }

  get canRedo() {
    return this.#future.length > 0;
  }

  /** `place` is where undoing this leads. It is returned. */
  commit(content, place) {
    this.#past.push({ content: this.content, place });
    [this.#future, this.content] = [[], content];
    return place;
  }

  undo() {
    return this.#travel(this.#past, this.#future);
  }

  redo() {
    return this.#travel(this.#future, this.#past);
  }

  #travel(from, to) {
    const step = from.pop();
    if (!step) return undefined;
    to.push({ content: this.content, place: step.place });
    this.content = step.content;
    return step.place;
  }
}
