// What this node has seen happen, newest first.

import { byId, draw, h } from "./dom.js";
import { clock } from "./format.js";

let newestDrawn = null;

export function drawTimeline(state) {
  const newest = JSON.stringify(state.timeline.at(-1));
  if (newest === newestDrawn) return;
  newestDrawn = newest;
  draw(byId("timeline-note"), `as node ${state.node_id} saw it, newest first`);
  draw(byId("timeline"), state.timeline.map(event).reverse());
}

function event({ id, time, kind, text }) {
  return h("li", { key: `${id} ${time}`, "data-kind": kind }, // ids start again when the broker does
    h("time.quiet", {}, clock(time)),
    h("span.kind", {}, kind === "isr" ? "ISR" : kind),
    h("span", {}, text.replace(`${kind}: `, "")));
}
