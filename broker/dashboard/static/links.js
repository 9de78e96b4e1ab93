// The links between the nodes, as arcs above their cards. A cut one is broken by a cross.

import { byId, draw, h } from "./dom.js";
import { linksOf } from "./knowledge.js";

const SIGNS = { cut: "✕ cut", unknown: "?" };

export function drawLinks(state) {
  byId("links").hidden = state.nodes.length === 1;
  const arcs = linksOf(state).filter((link) => link.condition !== "gone").map((link) => arcOf(state.nodes, link));
  const box = { viewBox: "0 0 100 100", preserveAspectRatio: "none", "aria-hidden": "true" };
  draw(byId("links"), h("svg", box, arcs.map(curve)), arcs.map(sign));
}

/** In percent of the strip. The further apart two cards are, the higher their arc. */
function arcOf(nodes, { from, to, condition }) {
  const [left, right] = [from, to].map((node) => (100 * (nodes.indexOf(node) + 0.5)) / nodes.length);
  const height = (85 * (nodes.indexOf(to) - nodes.indexOf(from))) / (nodes.length - 1);
  return { ends: [from.node_id, to.node_id], condition, left, right, height };
}

function curve({ ends, condition, left, right, height }) {
  const d = `M${left} 100A${(right - left) / 2} ${height} 0 0 1 ${right} 100`;
  return h("path", { key: ends.join("-"), class: condition, "data-link": ends.join("-"), d });
}

function sign({ ends, condition, left, right, height }) {
  const title = `The link between nodes ${ends.join(" and ")} is ${condition}`;
  const style = `left:${(left + right) / 2}%;bottom:${height}%`;
  const properties = { key: ends.join("-"), class: condition, style, title, role: "img", "aria-label": title };
  return condition in SIGNS && h("b", properties, SIGNS[condition]);
}
