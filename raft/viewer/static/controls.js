// The buttons and keys that move through a run.

import { button, h } from "./dom.js";
import { count } from "./format.js";

const JUMPS = [
  { key: "c", name: "Caption", isThere: (view) => view.run.steps.some((step) => step.caption) },
  { key: "e", name: "Election" },
  { key: "f", name: "Fault" },
  { key: "b", name: "Broken rule" },
];

const KEYS = [
  ["→ ←", "Step on, or back"],
  ["Home, End", "The first step, or the last"],
  ["Space", "Play, or pause"],
  ["E, F, B", "The next election, fault or broken rule; with Shift, the one before"],
  ["C, Page Down", "To the end of this caption, or of the next; Shift+C or Page Up goes back"],
  ["↑ ↓", "Choose a message in the diagram"],
  ["1 to 9", "A node's whole log; Esc leaves it"],
  ["H", "Hide heartbeats, or show them"],
  ["+ −", "Wider steps, or more of them"],
  ["T", "Light or dark"],
];

export function settings(view) {
  const options = ["", ...view.run.logNames].map((name) =>
    h("option", { key: name, value: name }, name || "everything"),
  );
  const showLog = (event) => view.filter(event.target.value, view.hidesHeartbeats);
  const hideHeartbeats = (event) => view.filter(view.logName, event.target.checked);
  const keys = [...KEYS, ...view.moreKeys].map(([key, action]) => h("tr", {}, h("th", {}, key), h("td", {}, action)));
  return [
    view.run.recording.hasClients &&
      h("label", {}, "Show ", h("select", { id: "log-name", onchange: showLog }, options)),
    h(
      "label",
      {},
      h("input", { id: "hide-heartbeats", type: "checkbox", onchange: hideHeartbeats }),
      " Hide heartbeats",
    ),
    button("Theme", () => view.switchTheme()),
    h("details", { id: "keys" }, h("summary", {}, "Keys"), h("table", {}, keys)),
  ];
}

export function transport(view) {
  const { run, at } = view;
  const scrub = (event) => view.go(Number(event.target.value));
  const jump = ({ key, name }) =>
    button(name, (event) => view.jump(key, event.shiftKey ? -1 : 1), { key, enabled: view.stops[key].length > 0 });
  const dropped = run.recording.stepsDropped;
  return [
    button("← Back", () => view.step(-1), { enabled: at > 0 }),
    button(view.isPlaying ? "Pause" : "Play", () => view.playOrPause(), { id: "play" }),
    button("On →", () => view.step(1), { enabled: at < run.last }),
    h("input", { id: "scrub", type: "range", min: 0, max: run.last, "aria-label": "Step", oninput: scrub }),
    h("span", { id: "position" }, `step ${count(at)} of ${count(run.last)}, at ${run.steps[at].time.toFixed(3)} s`),
    dropped > 0 && h("span.quiet", {}, `(${count(dropped)} earlier steps are left out)`),
    h("span.quiet", {}, "Next:"),
    JUMPS.filter(({ isThere }) => !isThere || isThere(view)).map(jump),
  ];
}

/** What a key does, or undefined if it is not the viewer's. */
export function actionOf(view, event) {
  const direction = event.shiftKey ? -1 : 1;
  const key = event.key.length === 1 ? event.key.toLowerCase() : event.key;
  const { target } = event;
  if (target.matches("select") && !["ArrowRight", "ArrowLeft"].includes(key)) return undefined;
  if (key === " " && target.matches("button, summary, [type=checkbox]")) return undefined;
  if (["ArrowUp", "ArrowDown"].includes(key) && target.matches(".words")) return undefined; // they scroll it
  if (JUMPS.some((jump) => jump.key === key)) return () => view.jump(key, direction);
  if (/^[1-9]$/.test(key)) return () => view.chooseNode(Number(key));
  return {
    ArrowRight: () => view.step(1),
    ArrowLeft: () => view.step(-1),
    ArrowDown: () => view.chooseNextMessage(1),
    ArrowUp: () => view.chooseNextMessage(-1),
    PageDown: () => view.jump("c", 1),
    PageUp: () => view.jump("c", -1),
    Home: () => view.go(0),
    End: () => view.go(view.run.last),
    Escape: () => view.go(view.at),
    " ": () => view.playOrPause(),
    h: () => view.filter(view.logName, !view.hidesHeartbeats),
    t: () => view.switchTheme(),
    "+": () => view.zoom(1.3),
    "=": () => view.zoom(1.3),
    "-": () => view.zoom(1 / 1.3),
  }[key];
}

/** A key belongs to the browser, or to a box that is being typed in. */
export function isTyping(event) {
  return event.ctrlKey || event.metaKey || event.altKey || event.target.matches("input[type=text]");
}
