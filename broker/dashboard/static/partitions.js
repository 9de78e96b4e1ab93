// The list of partitions: which of them are shown, and each one's heading. lanes.js draws what is beneath.

import { addressed, go } from "./address.js";
import { button, byId, draw, h } from "./dom.js";
import { count } from "./format.js";
import { firstSteps } from "./hints.js";
import { closeInspector, inspector, isInspected, nameOf, openInspector } from "./inspector.js";
import { ageOf, isCurrent, isOld, nodeOf, oldMetadataTag } from "./knowledge.js";
import { lanes } from "./lanes.js";

const LIMIT = 10;

let trackWidth = 0; // in rem, as last measured

/** Which partitions the page asks for. */
export function partitionWindow() {
  const skip = /^\d{1,9}$/.test(addressed("skip")) ? Number(addressed("skip")) : 0;
  return { filter: addressed("filter") ?? "", skip, limit: LIMIT };
}

export function startFinder() {
  let typedAt = null; // the address after the last keystroke. Back undoes a whole filter, and not a letter of it.
  byId("filter").oninput = (event) => {
    moveWindow({ filter: event.target.value.trim(), skip: null }, { replace: location.href === typedAt });
    typedAt = event.target.value ? location.href : null;
  };
  showFilter();
}

export function showFilter() {
  const { filter } = partitionWindow();
  if (byId("filter").value.trim() !== filter) byId("filter").value = filter;
}

function moveWindow(change, options) {
  byId("partitions").scrollTop = 0;
  go(change, options);
}

export function drawPartitions(state, page) {
  byId("legend").hidden = state.partition_count === 0;
  draw(byId("partitions-note"), oldMetadataTag(state));
  draw(byId("pager"), pager(state));
  const drawList = () =>
    draw(byId("partitions"), whyNone(state), state.partitions.map((one) => partition(state, one, page)));
  drawList();
  if (measureTrack()) drawList();
}

/** The scale makes room for labels, so it needs a track's width, which only a drawn one has. True if that changed. */
function measureTrack() {
  const before = trackWidth;
  const rem = parseFloat(getComputedStyle(document.documentElement).fontSize);
  trackWidth = (document.querySelector(".log .track")?.clientWidth ?? 0) / rem;
  return trackWidth !== before;
}

function whyNone(state) {
  if (state.partitions.length > 0) return null;
  if (state.matching_count > 0) {
    return h("p.quiet", {}, "The list ends before this page. ", button("Go to its start", () => go({ skip: null })));
  }
  if (state.partition_count > 0) return h("p.quiet", {}, "No partition's name contains that.");
  if (isCurrent(state)) return firstSteps(state);
  return h("div.first-steps", {},
    h("h3", {}, `Node ${state.node_id} cannot know which topics exist`),
    h("p", {}, "It knows of none. But only a controller could tell it whether any have been created."));
}

function pager(state) {
  const { skip } = partitionWindow();
  const total = state.matching_count;
  const turn = (label, to, enabled) => button(label, () => moveWindow({ skip: to > 0 ? to : null }), { enabled });
  return total > LIMIT && [
    h("span", {}, skip < total && `${count(skip + 1)}–${count(Math.min(total, skip + LIMIT))} of ${count(total)}`),
    turn("Previous", skip - LIMIT, skip > 0),
    turn("Next", skip + LIMIT, skip + LIMIT < total),
  ];
}

function partition(state, one, page) {
  const name = nameOf(one);
  const open = isInspected(one);
  const toggle = () => (open ? closeInspector() : openInspector(one, null));
  return h("article.partition", { key: name, "data-partition": name, "aria-label": name },
    h("div.heading", {},
      h("h3", {}, button(name, toggle, { class: "plain opens", "aria-expanded": String(open) })),
      leader(state, one),
      bounds(state, one)),
    lanes(state, one, trackWidth),
    open && inspector(state, one, page));
}

function leader(state, one) {
  if (one.leader === null) return h("b.leader.bad", {}, isCurrent(state) ? "✕ no leader" : "? had no leader");
  if (nodeOf(state, one.leader)?.running === false) return h("b.leader.bad", {}, `✕ leader ${one.leader} is dead`);
  if (!isCurrent(state)) return h("span.leader.warn", {}, `? was led by ${one.leader}, epoch ${one.epoch}`);
  return h("span.leader", {}, `leader ${one.leader}, epoch ${one.epoch}`);
}

function bounds(state, one) {
  const source = nodeOf(state, one.source);
  return h("span.bounds", {},
    source && isOld(source) && h("b.warn", {}, `${ageOf(source)}:`),
    h("span", {}, "log start ", h("b", {}, count(one.log_start))),
    h("span", {}, "high watermark ", h("b", { "data-bound": "high_watermark" }, count(one.high_watermark))),
    h("span", {}, "log end ", h("b", { "data-bound": "log_end" }, count(one.log_end))));
}
