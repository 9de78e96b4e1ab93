// The viewer, live. This page holds no rule: it sends each move to the server, and draws the recording that comes back.

import { isTyping } from "./controls.js";
import { button, byId, draw } from "./dom.js";
import { visible } from "./format.js";
import { moves, storyTools } from "./moves.js";
import { Viewer } from "./viewer.js";

const MAX_STORY_BYTES = 40_000; // as in story.py. One byte more is sent, so that the server gives the refusal
const KEYS = [
  ["N", "Next: deliver the oldest message, or let time pass until something happens"],
  ["D, X", "Deliver the chosen message, or drop it"],
  ["W", "Wait 0.1 s"],
  ["U", "Undo"],
];

class Playground {
  state = null; // the server's last answer
  #queue = Promise.resolve();

  constructor() {
    this.viewer = new Viewer({ isLive: true, afterDraw: () => this.#draw(), moreKeys: KEYS });
    addEventListener("keydown", (event) => this.#onKey(event));
    this.#ask("state").then(
      (state) => {
        this.state = state;
        const { steps } = state.recording;
        this.viewer.open(state.recording, steps.some((step) => step.caption) ? 0 : steps.length - 1);
        showProblem(state.problem);
      },
      (error) => showProblem(error.message),
    );
  }

  /** `move` is its text, or a function that gives it once the requests before it have been answered. */
  move(move) {
    return this.send("move", () => ({ move: typeof move === "string" ? move : move() }));
  }

  moveMessage(verb) {
    const id = Number(byId("held").value);
    return this.move(() => {
      const route = this.state.held.find((held) => held.id === id)?.route;
      if (!route) throw new Error("that message is not on its way");
      const place = this.state.held.filter((held) => held.route === route && held.id <= id).length;
      return `${verb} ${route}${place > 1 ? `:${place}` : ""}`;
    });
  }

  undo() {
    return this.send("undo", () => ({}));
  }

  goOnFromHere() {
    const step = this.viewer.at;
    return this.send("go-on", () => ({ step }));
  }

  async load(file) {
    const bytes = new Uint8Array(await file.slice(0, MAX_STORY_BYTES + 1).arrayBuffer());
    const base64 = btoa(Array.from(bytes, (byte) => String.fromCharCode(byte)).join(""));
    const hasCaptions = (state) => state.recording.steps.some((step) => step.caption);
    return this.send(
      "load",
      () => ({ base64 }),
      (state) => (hasCaptions(state) ? 0 : Infinity),
    );
  }

  save() {
    const link = document.createElement("a");
    link.href = URL.createObjectURL(new Blob([this.state.story], { type: "text/plain;charset=utf-8" }));
    link.download = "story.txt";
    link.click();
    URL.revokeObjectURL(link.href);
  }

  /** Requests take turns, so that quick keys lose no move. Resolves to whether this one was accepted. */
  send(route, makeBody, stepToShow = () => Infinity) {
    this.#queue = this.#queue.then(async () => {
      try {
        this.state = await this.#ask(route, { ...makeBody(), version: this.state.version });
        this.viewer.replace(this.state.recording, stepToShow(this.state));
        showProblem(this.state.problem);
        return true;
      } catch (error) {
        await this.#catchUp();
        showProblem(error.message);
        return false;
      }
    });
    return this.#queue;
  }

  /** After a refusal: another page may have changed the story. */
  async #catchUp() {
    const state = await this.#ask("state").catch(() => this.state);
    if (state.version === this.state.version) return;
    this.state = state;
    this.viewer.replace(state.recording, Infinity);
  }

  async #ask(route, body) {
    const post = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
    const response = await fetch(`api/${route}`, body && post).catch(() => {
      throw new Error("the playground has stopped. Save still works; then start it again, and load the story");
    });
    const answer = await response.json();
    if (!response.ok) throw new Error(answer.message);
    return answer;
  }

  /** Moves are made at the end of the story, so their controls are there only at its last step. */
  get #isAtEnd() {
    return this.viewer.at === this.viewer.run.last;
  }

  #draw() {
    draw(byId("story-tools"), storyTools(this));
    draw(byId("moves"), moves(this));
    byId("moves").hidden = !this.#isAtEnd;
    const chosen = this.state.held.find((held) => held.id === this.viewer.message?.id) ?? this.state.held[0];
    byId("held").value = chosen?.id ?? "";
  }

  #onKey(event) {
    if (event.key === "Escape") {
      showProblem(null);
      if (isTyping(event)) event.target.blur();
    }
    if (!this.state || isTyping(event) || event.target.matches("select")) return;
    const atEnd = {
      n: () => this.move("next"),
      w: () => this.move("wait 0.1"),
      d: () => this.moveMessage("deliver"),
      x: () => this.moveMessage("drop"),
    };
    ({ u: () => this.undo(), ...(this.#isAtEnd && atEnd) })[event.key.toLowerCase()]?.();
  }
}

function showProblem(text) {
  byId("problem").hidden = !text;
  draw(byId("problem"), text && [`✕ ${visible(text)}`, button("Close", () => showProblem(null))]);
}

new Playground();
