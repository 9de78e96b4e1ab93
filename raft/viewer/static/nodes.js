// Each node's state at the chosen step: a card at the end of its line in the diagram.

import { h } from "./dom.js";
import { visible } from "./format.js";
import { CLIENT, RAFT_LOG } from "./run.js";

const ROLE_MARKS = { leader: "★", candidate: "▲", "pre-candidate": "△", follower: "●", down: "✕" };
const ERA_COLOURS = 5;
// How a log is laid out, and for how many cells that leaves room.
const CELLS = { large: 5, alone: 6, roomy: 4, crowded: 3 };

export function nodeCards(view) {
  const { run, at } = view;
  const nodes = run.nodesAt(at);
  const changed = new Set(run.changesAt(at).map(([, after]) => after.id));
  const logs = nodes.flatMap((node) => run.logsOf(node, view.logName));
  const layoutOf = (log) => {
    if (!run.recording.hasClients) return nodes.length <= 4 ? "large" : "alone";
    if (view.logName) return logs.length <= 3 ? "roomy" : "crowded";
    return log.name !== RAFT_LOG && nodes.length <= 3 && logs.length <= 6 ? "roomy" : "crowded";
  };
  const card = (node) =>
    h(
      "section.card",
      { key: node.id, "data-lane": node.id, class: `${node.role} ${changed.has(node.id) ? "changed" : ""}` },
      head(view, node),
      run.logsOf(node, view.logName).map((log) => logRow(run, log, layoutOf(log), logs)),
    );
  const clients = h("section.card.clients", { key: CLIENT, "data-lane": CLIENT }, "Clients");
  return [nodes.map(card), run.recording.hasClients && clients];
}

function head(view, node) {
  const isCluster = view.run.recording.hasClients;
  // In a cluster, "leader" alone would be taken for a partition's.
  const clusterRole = { leader: "controller", down: "down" }[node.role] ?? `Raft ${node.role}`;
  const isBeside = view.logName && view.logName !== RAFT_LOG && node.role !== "down"; // a partition has the stage
  const name = view.run.nameOf(node.id);
  const choose = { type: "button", title: `Show the whole logs of ${name}`, onclick: () => view.chooseNode(node.id) };
  return h(
    "div.head",
    { class: isBeside ? "beside" : null },
    h("button.number", { ...choose, "aria-label": name, "aria-pressed": String(view.node === node.id) }, node.id),
    h("b.role", {}, isBeside ? clusterRole : `${ROLE_MARKS[node.role] ?? ""} ${isCluster ? clusterRole : node.role}`),
    h("span.term", {}, `term ${node.term}`),
    h("span.vote", {}, node.vote === null ? "no vote" : `voted ${node.vote}`),
    node.troubles.map((trouble) => h("span.trouble", { key: trouble }, trouble)),
  );
}

/** Every copy of a log shows the same stretch, so that a column of cells is one index or offset. */
function logRow(run, log, layout, allLogs) {
  const isRaft = log.name === RAFT_LOG;
  const ends = allLogs.filter((other) => other.name === log.name).map((other) => other.first + other.cells.length);
  const first = Math.max(isRaft ? 1 : 0, Math.max(...ends) - CELLS[layout]);
  const cells = run.cellsOf(log);
  const drawn = Array.from({ length: CELLS[layout] }, (_, column) => {
    const place = first + column;
    const cell = cells[place - log.first];
    const offset = layout === "roomy" && !isRaft ? place : null; // a Raft record has its index in its label
    return cell ? drawCell(cell, place < log.committedEnd, offset) : h("span.cell.gap", {}, place < log.first && "·");
  });
  const isBehind = cells.length > 0 && log.first + cells.length <= first;
  const behind = () =>
    h("span.behind", { style: `--cells: ${CELLS[layout]}` }, `ends at ${visible(cells.at(-1).label)}`);
  const more = h("span.more", {}, log.first < first && cells.length > 0 && "…");
  const fact = (text) => (text === "leader" ? h("span.leads", {}, "★ leader") : h("span", {}, text));
  return h(
    "div.log",
    { key: log.name, "data-log": log.name, class: layout },
    h("span.facts", {}, run.recording.hasClients && h("b", {}, log.name), log.facts.map(fact)),
    h("span.cells", {}, more, isBehind ? behind() : drawn),
  );
}

/** A committed record has a solid edge, and any other a dashed one. Colour only repeats the number after the @. */
export function drawCell(cell, isCommitted, offset = null) {
  const title = visible(`${cell.text} (${isCommitted ? "committed" : "not known to be committed"})`);
  const look = `era-${cell.era % ERA_COLOURS} ${isCommitted ? "committed" : ""}`;
  const split = cell.label.lastIndexOf("@");
  const value = h("span.value", {}, visible(cell.label.slice(0, split)));
  return h(
    "span.cell",
    { class: look, title },
    offset !== null && h("small.offset", {}, `${offset}:`),
    value,
    h("small", {}, cell.label.slice(split)),
  );
}
