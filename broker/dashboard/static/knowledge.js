// How far the state can be believed. It has two sources, and each can be old in its own way.
//
// This node's metadata says what exists, who leads and who is in sync. It is current only while the node hears from a
// controller. Each node's own answer says how far its logs have got, and is current only while that node answers.

import { h } from "./dom.js";
import { duration } from "./format.js";

const OLD_MS = 1500; // an answer is never of this very instant, but under FAULT DELAY it can be seconds behind

export const nodeOf = (state, id) => state.nodes.find((node) => node.node_id === id);

export const ownNode = (state) => nodeOf(state, state.node_id);

/** Whether the metadata is. */
export const isCurrent = (state) => state.standing === "current";

/** Whether what a node last said may no longer be so. */
export const isOld = (node) => !node.reachable || node.age_ms > OLD_MS;

export const ageOf = (node) => `${duration(node.age_ms)} ago`;

/** For the heading of a panel that is drawn from the metadata. */
export function oldMetadataTag(state) {
  if (isCurrent(state)) return null;
  const hasAge = state.ready && state.no_controller_ms !== null;
  const words = hasAge ? `as known ${duration(state.no_controller_ms)} ago` : "may be out of date";
  return h("b.tag.warn", {}, `⚠ ${words}`);
}

/** Every pair of nodes, and whether the link between them is "whole", "cut", "gone" with a dead node, or "unknown". */
export function linksOf({ nodes }) {
  return nodes.flatMap((from, position) =>
    nodes.slice(position + 1).map((to) => ({ from, to, condition: conditionOf(from, to) })));
}

function conditionOf(from, to) {
  const cuts = (one, other) => one.running && one.faults?.cut.includes(other.node_id);
  if (from.running === false || to.running === false) return "gone";
  if (cuts(from, to) || cuts(to, from)) return "cut"; // either end can cut it, and both ways
  return from.running && to.running ? "whole" : "unknown";
}
