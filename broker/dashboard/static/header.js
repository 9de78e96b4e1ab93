// Whose view this is, the way to the other nodes' pages, and a banner when this one cannot be trusted.

import { byId, draw, h } from "./dom.js";
import { clock } from "./format.js";

export const ownNode = (state) => state.nodes.find((node) => node.node_id === state.node_id);

/** A node on the same host as this one is reached as this one was, which may be through another name. */
export const hostOf = (state, node) => (node.host === ownNode(state).host ? location.hostname : bracketed(node.host));

const bracketed = (host) => (host.includes(":") ? `[${host}]` : host);

export function drawHeader(state, failure) {
  document.title = state ? `Node ${state.node_id} · Mini-Kafka` : "Mini-Kafka";
  draw(byId("viewpoint"), state && [
    h("b", {}, `Node ${state.node_id}'s view`),
    failure ? h("span.bad", {}, `✕ stopped at ${clock(state.time)}`) : h("span.good", {}, "● live"),
  ]);
  draw(byId("other-nodes"), state && links(state));
  draw(byId("banner"), failure ? lost(state, failure) : state && warning(state));
}

function links(state) {
  const others = state.nodes.filter((node) => node.node_id !== state.node_id && node.admin_port !== null);
  return others.map((node) => {
    const href = `http://${hostOf(state, node)}:${node.admin_port}/`;
    return h("a", { key: node.node_id, href }, `Node ${node.node_id}'s view`);
  });
}

function lost(state, failure) {
  const who = state ? `Node ${state.node_id}` : "This broker";
  const what = failure.code === "NO_ANSWER" ? "is not answering." : `refuses: ${failure.message}.`;
  return h("p.banner.bad", {},
    h("b", {}, `✕ ${who} ${what}`),
    h("span", {}, state && `Below is what it last said, at ${clock(state.time)}. `, "This page will reconnect."),
    state && links(state));
}

function warning(state) {
  const answering = state.nodes.filter((node) => node.reachable).length;
  if (2 * answering <= state.nodes.length) {
    return h("p.banner", {},
      h("b", {}, `⚠ Node ${state.node_id} cannot reach a majority.`),
      h("span", {}, "The other nodes may have moved on without it."),
      links(state));
  }
  return !state.ready && h("p.banner", {}, h("b", {}, `Node ${state.node_id} is starting.`));
}
