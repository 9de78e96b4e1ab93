// An answer about one replica's records, which is asked for again whenever that replica changes.

/**
 * `subject` names what the answer is about. An answer about anything else is never shown, not even for a moment: those
 * would be the records of another partition, or of a deleted topic of the same name.
 */
export class LiveAnswer {
  #latest = null;
  #asking = null;

  /** The reply, or an Error; or null if there is none yet. */
  about(subject) {
    return this.#latest?.subject === subject ? this.#latest.outcome : null;
  }

  /** Whether the reply that we have is to this very question, even if the replica has changed since. */
  answers(subject, question) {
    return this.#latest?.subject === subject && this.#latest.question === question;
  }

  /** Whether there is nothing to ask again. An error may have passed, so it never counts. */
  isFresh(subject, question, version) {
    const latest = this.#latest;
    return this.answers(subject, question) && latest.version === version && !(latest.outcome instanceof Error);
  }

  /** Calls `ask` if that is needed, and says whether it brought a new answer. */
  async refresh(subject, question, version, ask) {
    if (this.#asking?.subject === subject && this.#asking.question === question) return false;
    this.#asking = null; // whatever is on its way is no longer wanted
    if (this.isFresh(subject, question, version)) return false;
    const asking = (this.#asking = { subject, question, version });
    const outcome = await ask().catch((error) => error);
    if (this.#asking !== asking) return false;
    this.#asking = null;
    this.#latest = { ...asking, outcome };
    return true;
  }
}
