// The lecturer's controls. Each only writes a move as a story has it, such as `deliver 1->2`; the server makes it.

import { button, byId, h } from "./dom.js";
import { visible } from "./format.js";
import { routeOf } from "./run.js";

const NEW_STORIES = ["brokers 3", "brokers 5", "raft 3", "raft 5"];

const option = (value, text = value) => h("option", { key: value, value }, text);

export function storyTools(playground) {
  const { state, viewer } = playground;
  const open = ({ target }) => {
    const choice = target.value;
    target.value = "";
    target.blur();
    if (NEW_STORIES.includes(choice)) playground.load(new Blob([choice]));
    else if (choice)
      playground.send(
        "open",
        () => ({ name: choice }),
        () => 0,
      );
  };
  const load = async ({ target }) => {
    if (target.files.length) await playground.load(target.files[0]);
    target.value = ""; // so that choosing the same file again counts as a change
  };
  const stories = [state.shipped.map((name) => option(name)), NEW_STORIES.map((name) => option(name, `new: ${name}`))];
  return [
    button("Go on from here", () => playground.goOnFromHere(), { enabled: viewer.at < viewer.run.last }),
    button("Undo", () => playground.undo(), { enabled: state.canUndo }),
    h("select", { id: "open", "aria-label": "Open a story", onchange: open }, option("", "Open…"), stories),
    button("Save", () => playground.save()),
    button("Load", () => byId("file").click()),
    h("input", { id: "file", type: "file", hidden: "", onchange: load }),
  ];
}

export function moves(playground) {
  const isCluster = playground.viewer.run.recording.hasClients;
  const move = (label, text, more) => button(label, () => playground.move(text), more);
  return [
    h(
      "div",
      {},
      move("Next", "next", {
        class: "first",
        title: "Deliver the oldest message, or let time pass until something happens",
      }),
      move("Deliver all", "deliver all", { enabled: playground.state.held.length > 0 }),
      move("Wait 0.1 s", "wait 0.1"),
      move("Wait 1 s", "wait 1"),
      move("Heal all", "heal"),
    ),
    messageMoves(playground),
    nodeMoves(playground),
    isCluster ? [createForm(playground), produceForm(playground)] : writeForm(playground),
    form(playground, "line", "Any move, such as: say A caption", "Do", (text) => text),
  ];
}

function messageMoves(playground) {
  const { state, viewer } = playground;
  const describe = ({ id, isDelayed }) => {
    const message = viewer.run.messages.get(id);
    return option(id, visible(`${routeOf(message)} ${message.label}${isDelayed ? " (delayed)" : ""}`));
  };
  const choose = ({ target }) => viewer.chooseMessage(Number(target.value));
  const enabled = state.held.length > 0;
  const options = enabled ? state.held.map(describe) : option("", "No message");
  return h(
    "div",
    {},
    h("select", { id: "held", "aria-label": "A message on its way", onchange: choose }, options),
    ["Deliver", "Drop", "Delay", "Repeat"].map((verb) => button(verb, () => playground.moveMessage(verb), { enabled })),
  );
}

function nodeMoves(playground) {
  const { run } = playground.viewer;
  const nodes = run.nodesAt(run.last).map((node) => option(node.id, run.nameOf(node.id)));
  const verbs = { Timeout: "timeout", Crash: "crash", Restart: "restart", "Cut off": "cut", Heal: "heal" };
  return h(
    "div",
    {},
    h("select", { id: "node", "aria-label": "A node" }, nodes),
    Object.entries(verbs).map(([label, verb]) => button(label, () => playground.move(`${verb} ${byId("node").value}`))),
  );
}

function createForm(playground) {
  return form(
    playground,
    "topic",
    "orders, or: orders 2 replicas=2",
    "Create topic",
    (text) => `create ${text || "orders"}`,
  );
}

function produceForm(playground) {
  const { partitions } = playground.state;
  const choices = [
    h(
      "select",
      { id: "partition", "aria-label": "Partition" },
      partitions.length ? partitions.map((name) => option(name)) : option("", "no topic"),
    ),
    h("select", { id: "acks", "aria-label": "Acknowledgement" }, option("acks=all"), option("acks=1")),
  ];
  const toMove = (text) =>
    `produce ${byId("partition").value || "orders"} ${byId("acks").value} ${text || freshValue(playground)}`;
  return form(playground, "value", "A value", "Produce", toMove, choices);
}

function writeForm(playground) {
  const toMove = (text) => `write ${byId("node").value} ${text || freshValue(playground)}`;
  return form(playground, "value", "A value", "Write at that node", toMove);
}

/** For a lecturer who has no time to type one. */
function freshValue({ state }) {
  return `r${state.story.split("\n").filter((line) => /^(produce|write) /.test(line)).length + 1}`;
}

/** The box is emptied only if the move is made, so that a mistake can be put right. */
function form(playground, id, placeholder, action, toMove, before = []) {
  const submit = async (event) => {
    event.preventDefault();
    const typed = byId(id).value;
    if (!(await playground.move(() => toMove(typed.trim()))) || byId(id)?.value !== typed) return;
    byId(id).value = "";
    byId(id).blur(); // the keys step through the story again
  };
  const box = h("input", { id, type: "text", placeholder, "aria-label": placeholder, autocomplete: "off" });
  return h("form", { key: id, onsubmit: submit }, before, box, h("button", { type: "submit" }, action));
}
