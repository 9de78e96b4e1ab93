// The strip under the header. It says how the cluster is and what to try next, or else why the page cannot be trusted.

import { byId, draw, h } from "./dom.js";
import { capitalised, count, dayAndClock, nodeList } from "./format.js";
import { linkTo, nodesWithPages } from "./header.js";
import { nextStep } from "./hints.js";
import { isCurrent, linksOf, nodeOf, ownNode } from "./knowledge.js";

const WARNINGS = { no_majority: noMajority, no_controller: noController, starting };

export function drawStatus(state, failure) {
  const trusted = !failure && isCurrent(state);
  if (trusted) draw(byId("banner"));
  else draw(byId("banner"), failure ? lost(state, failure) : WARNINGS[state.standing](state));
  byId("banner").classList.toggle("grave", Boolean(failure) || state.standing === "no_majority");
  draw(byId("summary"), trusted && [summary(state), nextStep(state)]);
}

function lost(state, failure) {
  const who = state ? `Node ${state.node_id}` : "This broker";
  const what = failure.code === "NO_ANSWER" ? "is not answering." : `refuses: ${failure.message}.`;
  const others = state ? nodesWithPages(state).filter((node) => node.running) : [];
  return [
    h("p", {}, h("b", {}, `✕ ${who} ${what} `),
      state && `Below is what it last said, on ${dayAndClock(state.time)}. `, "This page will reconnect."),
    others.length > 0 && h("p.row", {}, "Running at that time:", others.map((node) => linkTo(state, node))),
  ];
}

function noMajority(state) {
  // Those that are not known to be dead may be enough to elect a controller among themselves.
  const elsewhere = state.nodes.filter((node) => !node.reachable && node.running !== false);
  const others = state.nodes.filter((node) => node.node_id !== state.node_id && node.running !== false);
  const mayHaveMovedOn = elsewhere.length > 0 && 2 * others.length > state.nodes.length;
  const outlook = mayHaveMovedOn
    ? `Node ${state.node_id} cannot know whether the others have moved on.`
    : `It takes ${Math.floor(state.nodes.length / 2) + 1} of the ${state.nodes.length} nodes to decide anything.`;
  return [
    h("p", {}, h("b", {}, "✕ No majority. "), [...troubles(state), outlook].join(" ")),
    state.ready ? whatStillWorks() : h("p", {}, `Node ${state.node_id} serves no records until it has found one.`),
  ];
}

function whatStillWorks() {
  return h("p", {},
    h("b", {}, "Still works: "), "FETCH local=true, and FETCH and acks=1 at a partition's leader. ",
    h("b", {}, "Does not: "), "failover, topic and group commands, acks=all that needs a lost node.");
}

function noController(state) {
  const knowing = state.nodes.find((node) => node.reachable && node.node_id !== state.node_id && node.raft.controller);
  const outlook = knowing
    ? `Node ${knowing.node_id} says that node ${knowing.raft.controller} is the controller.`
    : "An election is due.";
  return [
    h("p", {}, h("b", {}, `⚠ Node ${state.node_id} hears from no controller. `),
      [...troubles(state), outlook].join(" ")),
    h("p", {}, "Until it does, it learns of no change to topics, leaders, in-sync replicas or groups."),
  ];
}

function starting(state) {
  return h("p", {}, h("b", {}, `⚠ Node ${state.node_id} is starting. `), "It is catching up, or opening its logs.");
}

function summary(state) {
  const found = troubles(state);
  const { controller, term } = ownNode(state).raft;
  const clustered = state.nodes.length > 1;
  const allWell = clustered ? `● All ${state.nodes.length} nodes answer.` : "● This broker runs alone.";
  return h("p", {},
    found.length > 0 ? h("b.warn", {}, `⚠ ${found.join(" ")}`) : h("b.good", {}, allWell),
    clustered && nodeOf(state, controller)?.reachable && ` Node ${controller} is the controller, in term ${term}.`);
}

/** All that is wrong with the nodes and their links, a sentence each. */
function troubles(state) {
  const running = state.nodes.filter((node) => node.running);
  const answering = state.nodes.filter((node) => node.reachable);
  const cut = linksOf(state).filter((link) => link.condition === "cut");
  const isCutFromHere = (node) => neighbours(cut, node).includes(state.node_id);
  const silent = state.nodes.filter((node) => !node.reachable && node.running !== false && !isCutFromHere(node));
  const slow = running.filter((node) => node.faults?.delay_ms > 0);
  return [
    about(state.nodes.filter((node) => node.running === false), "is not running", "are not running"),
    ...cuts(state, cut),
    about(silent, "does not answer", "do not answer"),
    isCurrent(state) && about(answering.filter((node) => !node.alive), "counts as down", "count as down"),
    ...slow.map((node) => `Node ${node.node_id}'s links are delayed by ${count(node.faults.delay_ms)} ms.`),
    ...answering.map((node) => node.raft.problem && `Node ${node.node_id}: ${node.raft.problem}.`),
  ].filter(Boolean);
}

function about(nodes, ofOne, ofSeveral) {
  const ids = nodes.map((node) => node.node_id);
  return ids.length > 0 && `${capitalised(nodeList(ids))} ${ids.length === 1 ? ofOne : ofSeveral}.`;
}

/** The ids of the nodes at the other ends of those `links` that touch `node`. */
function neighbours(links, node) {
  const touching = links.filter(({ from, to }) => from === node || to === node);
  return touching.map(({ from, to }) => (from === node ? to : from).node_id);
}

/** The node with the most cut links comes first, so that isolating one makes one sentence. */
function cuts(state, links) {
  if (links.length === 0) return [];
  const [worst] = [...state.nodes].sort((a, b) => neighbours(links, b).length - neighbours(links, a).length);
  const rest = links.filter(({ from, to }) => from !== worst && to !== worst);
  return [`Node ${worst.node_id} is cut off from ${nodeList(neighbours(links, worst))}.`, ...cuts(state, rest)];
}
