// Each partition as a log, with its replicas and its groups beneath it on the same scale of offsets.

import { suggestion } from "./console.js";
import { button, byId, draw, h } from "./dom.js";
import { bytes, count, plural } from "./format.js";
import { hostOf, ownNode } from "./header.js";
import { closeInspector, inspector, isInspected, openInspector } from "./inspector.js";

const FEWEST_CELLS = 16; // the scale doubles from here, so that a short log is seen to grow
const MOST_CELLS = 64; // beyond this, single records are too thin to draw
const MOST_MARKERS = 6;

/** Which partitions the page asks for. */
export const partitionWindow = { filter: "", skip: 0, limit: 10 };

export function startFinder(page) {
  byId("filter").oninput = (event) => moveWindow({ filter: event.target.value.trim(), skip: 0 }, page);
}

function moveWindow(change, page) {
  Object.assign(partitionWindow, change);
  byId("partitions").scrollTop = 0;
  page.refresh();
}

export function drawPartitions(state, page) {
  if (partitionWindow.skip > 0 && partitionWindow.skip >= state.matching_count) partitionWindow.skip = 0; // deleted
  byId("finder").hidden = byId("legend").hidden = state.partition_count === 0;
  draw(byId("pager"), pager(state, page));
  if (state.partition_count === 0) return draw(byId("partitions"), firstSteps(state));
  const none = state.matching_count === 0 && h("p.quiet", {}, "No partition's name contains that.");
  draw(byId("partitions"), none, state.partitions.map((one) => partition(one, page)), secondStep(state));
}

function pager(state, page) {
  const { skip, limit } = partitionWindow;
  const total = state.matching_count;
  const turn = (label, to, enabled) => button(label, () => moveWindow({ skip: to }, page), { enabled });
  return total > limit && [
    turn("Previous", Math.max(0, skip - limit), skip > 0),
    h("span", {}, `${count(skip + 1)}–${count(Math.min(total, skip + limit))} of ${count(total)}`),
    turn("Next", skip + limit, skip + limit < total),
  ];
}

function firstSteps(state) {
  const own = ownNode(state);
  const step = (line) => h("li", {}, suggestion(line));
  return h("div.first-steps", {},
    h("h3", {}, "No topics yet"),
    h("p", {}, "In a terminal, run ", h("code", {}, `nc ${hostOf(state, own).replace(/[[\]]/g, "")} ${own.port}`),
      state.needs_token && [", send ", h("code", {}, "AUTH <token>"), ","],
      " and type these lines. Or choose one, to put it in the console below."),
    h("ol", {}, ["CREATE_TOPIC orders 2", "PRODUCE orders auto key=alice two coffees", "JOIN_GROUP billing ann orders"]
      .map(step)));
}

function secondStep({ topic_count, partitions }) {
  if (topic_count > 1 || partitions.length === 0 || partitions.some((one) => one.log_end !== 0)) return null;
  const line = `PRODUCE ${partitions[0].topic} auto key=alice two coffees`;
  return h("p.quiet.second-step", { key: "second step" }, "No records yet. Try ", suggestion(line));
}

/** Where offsets lie across the page: `at` places a point, and `between` a stretch. */
function scaleOf(one) {
  const known = [one, ...one.replicas].filter((log) => log.log_end !== null);
  const first = known.length ? Math.min(...known.map((log) => log.log_start)) : 0;
  const length = Math.max(first, ...known.map((log) => log.log_end)) - first;
  let span = FEWEST_CELLS;
  while (span < length && span < MOST_CELLS) span *= 2;
  span = Math.max(span, length);
  const percent = (offset) => Math.min(100, Math.max(0, (100 * (offset - first)) / span));
  return {
    cells: span <= MOST_CELLS ? span : null,
    at: (offset) => `left:${percent(offset).toFixed(2)}%`,
    between: (from, to) => `left:${percent(from).toFixed(2)}%;width:${(percent(to) - percent(from)).toFixed(2)}%`,
  };
}

function partition(one, page) {
  const name = `${one.topic}/${one.partition}`;
  const scale = scaleOf(one);
  const open = isInspected(one);
  const toggle = () => (open ? closeInspector(page) : openInspector(one, null, page));
  const hidden = one.groups.length - MOST_MARKERS;
  return h("article.partition", { key: name, "data-partition": name, "aria-label": name },
    h("div.heading", {},
      h("h3", {}, button(`${open ? "▾" : "▸"} ${name}`, toggle, { class: "plain", "aria-expanded": String(open) })),
      one.leader === null ? h("b.bad", {}, "✕ no leader") : h("span", {}, `leader ${one.leader}, epoch ${one.epoch}`),
      h("span.bounds", {},
        h("span", {}, "log start ", h("b", {}, count(one.log_start))),
        h("span", {}, "high watermark ", h("b", { "data-bound": "high_watermark" }, count(one.high_watermark))),
        h("span", {}, "log end ", h("b", { "data-bound": "log_end" }, count(one.log_end))))),
    logLane(one, scale, page),
    [...one.replicas].sort((a, b) => a.node_id - b.node_id).map((replica) => replicaLane(one, replica, scale)),
    one.groups.slice(0, MOST_MARKERS).map((group) => groupLane(one, group, scale)),
    hidden > 0 && h("p.quiet", { key: "more" }, `and ${plural(hidden, "more group")}`),
    open && inspector(one, page));
}

function lane(kind, key, label, track, figure) {
  return h(`div.lane.${kind}`, { key }, h("span.label", {}, label), h("div.track", {}, track), h("span", {}, figure));
}

function logLane(one, scale, page) {
  if (one.source === null) return lane("log", "log", "", h("span.quiet", {}, "no replica can say"), "");
  const stretches = one.segments.map((segment, position) => ({
    from: segment.base_offset,
    to: one.segments[position + 1]?.base_offset ?? one.log_end,
    label: count(segment.base_offset),
    about: `Segment ${String(segment.base_offset).padStart(10, "0")}.log, ${bytes(segment.size)}`,
  }));
  const older = one.segment_count - stretches.length;
  if (older > 0) {
    const about = plural(older, "older segment");
    stretches.unshift({ from: one.log_start, to: stretches[0].from, label: `${count(older)} older`, about });
  }
  const segments = stretches.map(({ from, to, label, about }) =>
    button(label, () => openInspector(one, from, page), {
      key: from,
      class: scale.cells && to > from ? "segment cells" : "segment",
      style: `${scale.between(from, to)};--records:${to - from}`,
      title: about,
      "aria-label": `${about}: show its records`,
    }));
  const marks = [
    h("i.uncommitted", { key: "uncommitted", style: scale.between(one.high_watermark, one.log_end) }),
    h("i.watermark", { key: "watermark", style: scale.at(one.high_watermark) }),
  ];
  return lane("log", "log", `log on node ${one.source}`, [segments, marks], plural(one.segment_count, "segment"));
}

function replicaLane(one, replica, scale) {
  const role = replica.node_id === one.leader ? "★ leader" : replica.in_sync ? "✓ in sync" : "✕ out of sync";
  const label = [`node ${replica.node_id} `, h(replica.in_sync ? "span" : "b.bad", {}, role)];
  const style = replica.log_end === null ? null : scale.between(replica.log_start, replica.log_end);
  const bar = style && h("i.copy", { style, class: replica.in_sync && replica.reachable ? null : "behind" });
  let figure = `at ${count(replica.log_end)}`;
  if (replica.problem) figure = h("b.bad", {}, "⚠ damaged");
  else if (!replica.reachable) figure = h("b.bad", {}, "unreachable");
  return [
    lane("replica", `node ${replica.node_id}`, label, bar, figure),
    replica.problem && h("p.bad", { key: `problem ${replica.node_id}` }, replica.problem),
  ];
}

function groupLane(one, group, scale) {
  const label = [h("b", {}, group.group), group.owner && ` (${group.owner})`];
  const next = Math.max(group.next_offset ?? 0, one.log_start ?? 0);
  const track = one.source !== null && [
    h("i.unread", { style: scale.between(next, Math.max(next, one.high_watermark)) }),
    h("b.group-mark", { style: scale.at(next), "aria-hidden": "true" }, group.next_offset === null ? "△" : "▲"),
  ];
  const where = group.next_offset === null ? "no commit" : `at ${count(group.next_offset)}`;
  return lane("reader", `group ${group.group}`, label, track, [`${where}, `, h("b", {}, `lag ${count(group.lag)}`)]);
}
