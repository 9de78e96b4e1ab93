// The viewer: which step of a run is chosen, and what of it is shown. The other scripts only describe what to draw.
//
//     run.js       the recording          nodes.js     each node's state      details.js   the words beneath
//     diagram.js   the lines and arrows   controls.js  buttons and keys       standalone.js  starts a page in a file

import { actionOf, isTyping, settings, transport } from "./controls.js";
import { chosenDetails, stepDetails } from "./details.js";
import { diagram } from "./diagram.js";
import { byId, draw, h } from "./dom.js";
import { visible } from "./format.js";
import { nodeCards } from "./nodes.js";
import { Run } from "./run.js";

const PLAY_MS = 700; // for each step
const CAPTION_STEPS = 6; // a caption is left to be read for as long as this many steps
const ADDRESS_MS = 120; // browsers refuse to change the address as fast as a held key repeats

export class Viewer {
  at = 0;
  logName = "";
  hidesHeartbeats = true;
  columnWidth = 3.3; // in rem
  node = null; // the one whose whole log is shown
  isPlaying = false;
  #chosenMessage = null; // its id, if the user has chosen one
  #playTimer;
  #addressTimer;

  /** The playground fills the elements `story-tools` and `moves` in `afterDraw`, and lists its own keys. */
  constructor({ isLive = false, afterDraw = () => {}, moreKeys = [] } = {}) {
    Object.assign(this, { isLive, afterDraw, moreKeys });
    const words = (id, name) => h("section.words", { id, tabindex: 0, "aria-label": name });
    draw(
      byId("viewer"),
      h("header", {}, h("h1", { id: "title" }), h("div", { id: "story-tools" }), h("div", { id: "settings" })),
      h("p", { id: "caption", "aria-live": "polite" }),
      h("main", {}, h("div", { id: "diagram" }), h("div", { id: "cards" })),
      h("nav", { id: "transport", "aria-label": "Steps" }),
      h(
        "footer",
        {},
        words("step", "This step"),
        words("chosen", "The chosen message"),
        h("div", { id: "moves", hidden: "" }),
      ),
    );
    document.documentElement.dataset.theme = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
    addEventListener("resize", () => this.run && this.draw());
    addEventListener("hashchange", () => this.run && this.#readAddress(this.at));
    addEventListener("keydown", (event) => {
      const action = this.run && !isTyping(event) && actionOf(this, event);
      if (!action) return;
      event.preventDefault();
      action();
    });
  }

  /** The first recording. It opens where the address says, or else at the broken rule, or at `otherwise`. */
  open(recording, otherwise = 0) {
    this.run = new Run(recording);
    this.#readAddress(recording.failure ? this.run.last : otherwise);
  }

  /** A recording that takes the place of the last. */
  replace(recording, at) {
    const hasOtherLog = recording.shownLog !== this.run.recording.shownLog;
    this.run = new Run(recording);
    this.#setFilter(hasOtherLog ? recording.shownLog : this.logName, this.hidesHeartbeats);
    this.go(at);
  }

  /** The message that was chosen, or else the one that this step is about. */
  get message() {
    const { run, at } = this;
    const { ended, sent } = run.steps[at];
    const ofThisStep = [ended, ...sent].find((id) => this.shown.messages.has(id)) ?? ended ?? sent[0];
    return run.messages.get(this.#chosenMessage ?? (run.isBroken(at) ? run.recording.suspect : null) ?? ofThisStep);
  }

  // Moving

  go(at, { keepsPlaying = false } = {}) {
    this.at = Math.max(0, Math.min(this.run.last, at));
    this.#chosenMessage = null;
    if (!keepsPlaying) this.#pause();
    this.node = null;
    this.draw();
  }

  step(direction) {
    const node = this.node;
    this.go(this.#neighbour(this.shown.steps, direction) ?? direction * Infinity);
    if (node !== null) this.chooseNode(node);
  }

  jump(kind, direction) {
    const at = this.#neighbour(this.stops[kind], direction);
    if (at !== undefined) this.go(at);
  }

  playOrPause() {
    const playOn = () => {
      this.isPlaying = this.#neighbour(this.shown.steps, 1) !== undefined;
      this.go(this.#neighbour(this.shown.steps, 1) ?? this.run.last, { keepsPlaying: true });
      if (this.isPlaying)
        this.#playTimer = setTimeout(playOn, PLAY_MS * (this.run.steps[this.at].caption ? CAPTION_STEPS : 1));
    };
    if (this.isPlaying) return this.go(this.at);
    if (this.at === this.run.last) this.at = 0;
    playOn();
  }

  #pause() {
    this.isPlaying = false;
    clearTimeout(this.#playTimer);
  }

  #neighbour(steps, direction) {
    return direction > 0 ? steps.find((at) => at > this.at) : steps.findLast((at) => at < this.at);
  }

  // Choosing

  chooseMessage(id) {
    this.#pause();
    this.#chosenMessage = id;
    this.node = null;
    this.draw();
  }

  chooseNextMessage(direction) {
    const ids = this.messagesInView.map((message) => message.id);
    const place = ids.indexOf(this.message?.id);
    if (ids.length) this.chooseMessage(ids.at(place < 0 ? Math.min(direction, 0) : (place + direction) % ids.length));
  }

  chooseNode(id) {
    if (this.run.nodesAt(this.at).some((node) => node.id === id)) this.node = this.node === id ? null : id;
    this.draw();
  }

  // What is shown

  filter(logName, hidesHeartbeats) {
    this.#setFilter(logName, hidesHeartbeats);
    this.draw();
  }

  #setFilter(logName, hidesHeartbeats) {
    const { run } = this;
    this.logName = run.logNames.includes(logName) ? logName : "";
    this.hidesHeartbeats = hidesHeartbeats;
    this.shown = run.filtered(this.logName, hidesHeartbeats);
    const { steps } = this.shown;
    const endsCaption = (at, place) =>
      run.steps[at].standingCaption && (place + 1 === steps.length || run.steps[steps[place + 1]].caption);
    this.stops = {
      c: steps.filter(endsCaption),
      e: steps.filter((at) => run.isElection(at)),
      f: steps.filter((at) => run.isFault(at)),
      b: steps.filter((at) => run.isBroken(at)),
    };
  }

  zoom(factor) {
    this.columnWidth = Math.max(0.6, Math.min(8, this.columnWidth * factor));
    this.draw();
  }

  switchTheme() {
    const { dataset } = document.documentElement;
    dataset.theme = dataset.theme === "dark" ? "light" : "dark";
  }

  draw() {
    const { run, at } = this;
    document.title = `${run.recording.title} · Mini-Kafka`;
    draw(byId("title"), visible(run.recording.title));
    draw(byId("settings"), settings(this));
    this.#drawCaption();
    draw(byId("transport"), transport(this));
    draw(byId("step"), stepDetails(this));
    draw(byId("chosen"), chosenDetails(this));
    byId("viewer").classList.toggle("cluster", run.recording.hasClients);
    byId("scrub").value = at;
    byId("hide-heartbeats").checked = this.hidesHeartbeats;
    if (byId("log-name")) byId("log-name").value = this.logName;
    this.afterDraw();
    draw(byId("cards"), nodeCards(this));
    const { drawing, messages } = diagram(this, measure()); // last, since it fits itself to all the rest
    this.messagesInView = messages;
    draw(byId("diagram"), drawing);
    clearTimeout(this.#addressTimer);
    this.#addressTimer = setTimeout(() => this.#writeAddress(), ADDRESS_MS);
  }

  /** If any step has a caption or breaks a rule, every step keeps the room for it, so that nothing shifts. */
  #drawCaption() {
    const { run, at } = this;
    const caption = byId("caption");
    caption.hidden = !run.recording.failure && !run.steps[run.last].standingCaption;
    caption.classList.toggle("broken", run.isBroken(at));
    const ahead = run.recording.failure && "This run breaks a rule in its last step. Press B to go there.";
    draw(
      caption,
      visible(run.isBroken(at) ? `✕ Broken: ${run.recording.failure}` : run.steps[at].standingCaption || ahead || ""),
    );
  }

  // The address

  #readAddress(otherwise) {
    const given = new URLSearchParams(location.hash.slice(1));
    const number = (name) => (/^\d{1,9}$/.test(given.get(name)) ? Number(given.get(name)) : null);
    this.#setFilter(given.get("show") ?? this.run.recording.shownLog, given.get("heartbeats") !== "shown");
    this.go(number("step") ?? otherwise);
    if (this.run.messages.has(number("message"))) this.chooseMessage(number("message"));
  }

  #writeAddress() {
    const fields = new URLSearchParams({ step: this.at });
    if (this.#chosenMessage !== null) fields.set("message", this.#chosenMessage);
    if (this.logName !== (this.run.recording.shownLog ?? "")) fields.set("show", this.logName);
    if (!this.hidesHeartbeats) fields.set("heartbeats", "shown");
    history.replaceState(null, "", `#${fields}`);
  }
}

function measure() {
  const cards = [...byId("cards").children];
  return {
    width: byId("diagram").clientWidth,
    height: byId("cards").offsetHeight,
    lanes: new Map(
      cards.map((card) => [Number(card.dataset.lane), { top: card.offsetTop, height: card.offsetHeight }]),
    ),
    rem: parseFloat(getComputedStyle(document.documentElement).fontSize),
  };
}
