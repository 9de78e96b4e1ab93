// Every node's Raft state and log, side by side. One index is on one line across all of them.

import { post } from "./api.js";
import { button, byId, draw, h } from "./dom.js";
import { count } from "./format.js";

const LINES = 6;
const STATES = { LEADER: "★ Leader", CANDIDATE: "? Candidate", FOLLOWER: "Follower" };

export function drawCluster(state, page) {
  const newest = Math.max(...state.nodes.map((node) => node.raft?.last_index ?? 0));
  const length = Math.min(LINES, newest);
  const indexes = Array.from({ length }, (_, line) => newest - length + 1 + line);
  const faults = state.faults_enabled && state.nodes.length > 1;
  draw(byId("nodes"), state.nodes.map((node) => card(state, node, indexes, faults && page)));
  draw(byId("heal"), faults && button("Heal all links", () => order("api/heal", {}, page)));
}

async function order(path, fields, page) {
  let problems;
  try {
    const { nodes } = await post(path, fields);
    problems = nodes.filter((node) => !node.done).map((node) => `Node ${node.node_id} was not told: ${node.problem}`);
  } catch (error) {
    problems = [error.message];
  }
  byId("fault-outcome").textContent = problems.join(" ");
  page.refresh();
}

/** Without a `page`, there is no button. */
function card(state, node, indexes, page) {
  const { node_id, raft } = node;
  const look = node.reachable ? raft.state.toLowerCase() : "unreachable";
  const isolate = () => order("api/isolate", { node_id }, page);
  return h("article.node", { key: node_id, class: look, "data-node": node_id, "aria-label": `Node ${node_id}` },
    h("div.heading", {},
      h("h3", {}, `Node ${node_id}`, node_id === state.node_id && h("small", {}, " (here)")),
      page && button("Isolate", isolate, { "aria-label": `Isolate node ${node_id}` })),
    h("p.state", {},
      h("b", {}, node.reachable ? STATES[raft.state] : "✕ Unreachable"),
      node.reachable && h("span", {}, `term ${raft.term}`)),
    h("p.quiet.summary", {}, summary(node)),
    raft && h("ol.raft-log", { "aria-label": "Raft log" }, indexes.map((index) => entry(raft, index))),
    troubles(node).map((text) => h("p.bad", {}, text)));
}

function summary({ raft, reachable, age_ms }) {
  if (reachable) return `committed ${count(raft.commit_index)} of ${count(raft.last_index)}`;
  if (!raft) return "not heard from yet";
  return `${count(Math.round(age_ms / 1000))} s ago: ${raft.state.toLowerCase()}, term ${raft.term}`;
}

function troubles({ raft, faults, reachable, trouble }) {
  if (!reachable) return [trouble];
  return [
    faults.cut.length > 0 && `cut off from ${faults.cut.join(", ")}`,
    faults.delay_ms > 0 && `links delayed ${count(faults.delay_ms)} ms`,
    raft.problem,
  ].filter(Boolean);
}

function entry(raft, index) {
  const found = raft.log.find((one) => one.index === index);
  if (!found) {
    return h("li.absent", { key: index }, h("span", {}, " "), h("span", {}, index),
      h("span", {}, index > raft.last_index ? "–" : "in snapshot"));
  }
  const mark = { role: "img", "aria-label": found.committed ? "committed" : "not committed" };
  const title = `${found.type} ${found.about}, from term ${found.term}`;
  return h("li", { key: index, class: found.committed ? "committed" : "pending", title },
    h("span", mark, found.committed ? "✓" : "○"),
    h("span", {}, index),
    h(`b.term.term-${found.term % 3}`, {}, `t${found.term}`),
    h("span.what", {}, found.type));
}
