// The buttons that isolate and heal, and the message when an order did not arrive.

import { post } from "./api.js";
import { button, byId, draw } from "./dom.js";
import { capitalised, nodeList } from "./format.js";
import { nodeOf } from "./knowledge.js";

const TIME_TO_READ_MS = 4000;

let undelivered = []; // of the last order: each node_id that it did not reach, with the problem
let orderedAt = 0;

const hasButtons = (state) => state.faults_enabled && state.nodes.length > 1;

export function isolateButton(state, node_id, page) {
  const properties = { "aria-label": `Isolate node ${node_id}`, enabled: nodeOf(state, node_id).running !== false };
  return hasButtons(state) && button("Isolate", () => order(state, "api/isolate", { node_id }, page), properties);
}

export function drawFaultControls(state, page) {
  draw(byId("heal"), hasButtons(state) && button("Heal all links", () => order(state, "api/heal", {}, page)));

  // The message must not outlive its cause. It goes when the node is back, but not before it could be read.
  if (performance.now() - orderedAt > TIME_TO_READ_MS) {
    undelivered = undelivered.filter(({ node_id }) => !nodeOf(state, node_id)?.running);
  }
  const message = describeUndelivered(state);
  draw(byId("fault-outcome"), message);
  byId("fault-outcome").title = message;
  byId("cluster-legend").hidden = message !== ""; // they share a slot
}

function describeUndelivered(state) {
  const isDead = ({ node_id }) => nodeOf(state, node_id)?.running === false;
  const dead = undelivered.filter(isDead).map(({ node_id }) => node_id);
  return [
    dead.length > 0 && `${capitalised(nodeList(dead))} could not be told: not running.`,
    ...undelivered.filter((one) => !isDead(one)).map((one) => `Node ${one.node_id} was not told: ${one.problem}`),
  ].filter(Boolean).join(" ");
}

async function order(state, path, fields, page) {
  try {
    const { nodes } = await post(path, fields);
    undelivered = nodes.filter((node) => !node.done);
  } catch (error) {
    undelivered = [{ node_id: state.node_id, problem: error.message }];
  }
  orderedAt = performance.now();
  page.refresh();
}
