// The way from a chosen record to its bytes on the disk: the segment, the index entry, and what is stored there.

import { addressed } from "./address.js";
import { get } from "./api.js";
import { h } from "./dom.js";
import { count, hexPieces, plural, visible } from "./format.js";
import { LiveAnswer } from "./live_answer.js";

const answer = new LiveAnswer();

const subjectOf = (target, offset) => `${target.subject} at ${offset}`;

/** Compaction and truncation move a record's bytes, so they are looked up again whenever the replica changes. */
export async function refreshLocation(target, page) {
  const offset = addressed("record");
  if (offset === null) return;
  const subject = subjectOf(target, offset);
  const isFirst = answer.about(subject) === null;
  const ask = () => get("api/location", { ...target.where, offset });
  if (!(await answer.refresh(subject, null, target.version, ask))) return;
  page.redraw();
  if (isFirst) document.querySelector(".location")?.scrollIntoView({ block: "nearest" });
}

export function locationView(target, offset) {
  const found = answer.about(subjectOf(target, offset));
  if (found === null) return h("p.quiet", {}, "Looking…");
  if (found instanceof Error) return h("p.location.bad", {}, found.message);
  if (found.offset !== offset) return h("p.location.warn", {}, "Compaction has removed this record.");
  const { topic, partition } = target.where;
  const entry = found.index_entry;
  return h("ol.location", {},
    h("li", {}, h("b", {}, "Segment "), h("code", {}, `${topic}/partition-${partition}/${found.file}`),
      ` on node ${found.node_id}`),
    h("li", {}, h("b", {}, "Index entry "), entry
      ? `offset ${count(entry.offset)} → byte ${count(entry.position)}: the nearest at or before this record`
      : "none at or before this record, so the scan starts at byte 0"),
    h("li", {}, h("b", {}, "Stored bytes "), `${count(found.stored_size)} from byte ${count(found.stored_position)}: `,
      found.format === "json" ? line(found) : frame(found)));
}

function line(found) {
  return ["its line", found.truncated && ", cut short here", h("pre", { tabindex: 0 }, visible(found.stored))];
}

/** A frame has all its values, then all its keys, then all its headers. So one record lies in up to three places. */
function frame(found) {
  const { parts } = found;
  return [
    "its batch's frame. ",
    parts.length > 0 ? "The record's own bytes are marked." : "The record has no bytes of its own there, only lengths.",
    parts.map((part) => {
      const isCut = part.stored_position + part.stored.length / 2 < part.position + part.size;
      return h("div", { "data-part": part.name },
        `Its ${part.name}: ${plural(part.size, "byte")} from byte ${count(part.position)}`, isCut && ", cut short here",
        marked(part, [part]));
    }),
    h("details", {},
      h("summary", {}, found.truncated ? "The start of the frame" : "The whole frame"),
      marked(found, parts)),
  ];
}

function marked({ stored, stored_position }, parts) {
  const isOwn = (at) => parts.some(({ position, size }) => position <= at && at < position + size);
  // Neighbours are joined, or a frame would be thousands of elements.
  const runs = [];
  for (const { text, position } of hexPieces(stored, stored_position)) {
    const own = position !== undefined && isOwn(position);
    if (runs.at(-1)?.own !== own) runs.push({ own, text: "" });
    runs.at(-1).text += text;
  }
  return h("pre.binary", { tabindex: 0 }, runs.map(({ own, text }) => (own ? h("mark", {}, text) : text)));
}
