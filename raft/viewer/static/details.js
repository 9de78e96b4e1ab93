// The words beneath the diagram: what happened in the chosen step, and all about the chosen message or node.

import { h } from "./dom.js";
import { capitalised, visible } from "./format.js";
import { drawCell } from "./nodes.js";
import { routeOf } from "./run.js";

const EVENT_MARKS = { fault: "⚡ ", problem: "✕ " };
const ANSWERS = new Map([
  ["True", "✓ yes"],
  ["False", "✗ no"],
]);

export function stepDetails(view) {
  const { run, at } = view;
  const step = run.steps[at];
  const link = (id, verb) => {
    const message = run.messages.get(id);
    const text = `${routeOf(message)} ${message.isRefusal ? "✗ " : ""}${message.label}`;
    const button = h("button.plain", { type: "button", onclick: () => view.chooseMessage(id) }, text);
    return h("li", {}, `${verb}: `, button);
  };
  const isLostHere = (id) => run.messages.get(id).lost && run.messages.get(id).endedAt === at;
  const lines = [
    step.ended && link(step.ended, isLostHere(step.ended) ? "Lost" : "Arrives"),
    step.events.map(({ kind, text }) => h("li.event", { class: kind }, EVENT_MARKS[kind], visible(text))),
    step.sent.map((id) => link(id, isLostHere(id) ? "Sent and lost" : "Sent")),
  ].flat();
  const changed = run.changesAt(at).map(([, node]) => run.nameOf(node.id));
  const otherwise = changed.length
    ? `The state of ${changed.join(" and ")} changes.`
    : at < run.last && "Press → to go on.";
  return h("ul", {}, lines.some(Boolean) ? lines : h("li.quiet", {}, otherwise));
}

export function chosenDetails(view) {
  if (view.node !== null) return nodeDetails(view);
  if (view.message) return messageDetails(view, view.message);
  const legend =
    "4@2 is record 4, of term 2. A solid edge means committed, and a dashed one not yet, as far as that node knows.";
  const replicas =
    "In a partition, a@2 is the value a, of epoch 2. HW is the high watermark, and ISR the in-sync replicas.";
  return [
    h("p.quiet", {}, legend),
    view.run.recording.hasClients && h("p.quiet", {}, replicas),
    h("p.quiet", {}, "Choose a message with ↑ and ↓, or click it. Click a node's number for its whole log."),
  ];
}

function messageDetails(view, message) {
  const hasArrived = message.endedAt <= view.at;
  const ownPart = hasArrived && !message.lost && handling(view, message);
  const reason = message.request && handling(view, message.request);
  // A refusal is chosen for its reason. Of any other reply, what it leads to is the news.
  const parts = message.isRefusal || !message.calls.length ? [reason, ownPart] : [ownPart, reason];
  return [
    h("h2", {}, `${routeOf(message)}  ${visible(message.text)}`),
    h("p.fields", {}, h("b", {}, message.name), fields(message.fields)),
    message.lost && hasArrived && h("p.bad", {}, `✕ Lost: ${message.lost}.`),
    message.sentAt > view.at && h("p.quiet", {}, "It has not yet been sent."),
    message.sentAt <= view.at && parts,
  ];
}

function fields(values) {
  return Object.entries(values).map(([name, value]) => {
    const text = typeof value === "string" ? value : JSON.stringify(value).replaceAll('"', "").replaceAll(",", ", ");
    return h("span", {}, `${name}=`, h("b", {}, visible(text)));
  });
}

/** What the receiver of a message held, which rules its code then called, and how it answered. All was recorded. */
function handling(view, message) {
  const isAnswered = message.response ? message.response.sentAt <= view.at : Boolean(message.reply);
  const call = ([name, numbers, answer]) =>
    h(
      "li",
      { title: view.run.recording.rules[name] },
      ANSWERS.has(answer) && h("b", { class: answer === "True" ? "good" : "bad" }, ANSWERS.get(answer)),
      h("code", {}, numbers ? `${name}(${numbers})` : name, !ANSWERS.has(answer) && ` = ${visible(answer)}`),
      h("span.quiet", {}, view.run.recording.rules[name]),
    );
  const calledNothing = isAnswered && message.found.length > 0 && message.calls.length === 0;
  const isChosen = message === view.message;
  const when = isChosen ? "on getting this" : "when asked";
  const subject = `${capitalised(view.run.nameOf(message.to))}, ${when}:`;
  return h(
    "div.why",
    {},
    message.found.length + message.calls.length > 0 && h("p", {}, h("b", {}, subject), ` ${message.found.join("; ")}`),
    calledNothing && h("p.quiet", {}, "It answered without calling a rule that says yes or no."),
    h("ul.calls", {}, message.calls.map(call)),
    isChosen && isAnswered && h("p", {}, "It answered: ", h("b", {}, visible(message.reply))),
  );
}

function nodeDetails(view) {
  const node = view.run.nodesAt(view.at).find((each) => each.id === view.node);
  const [first, ...replicas] = view.run.logsOf(node, view.logName);
  const logs = first ? [...replicas, first] : []; // in a cluster, Raft's long records would bury the partitions
  return logs.map((log) => {
    const cells = view.run.cellsOf(log).map((cell, place) => {
      return h("li", {}, drawCell(cell, log.first + place < log.committedEnd), visible(cell.text));
    });
    const heading = [`${capitalised(view.run.nameOf(node.id))}, ${log.name}`, ...log.facts, "newest first"].join(", ");
    return [
      h("h2", {}, heading),
      h("ul.whole-log", {}, cells.length ? cells.reverse() : h("li.quiet", {}, "No records.")),
    ];
  });
}
