// Inside one partition: a page of records, and the way from one of them to its bytes on the disk.

import { get } from "./api.js";
import { button, h } from "./dom.js";
import { bytes, clock, count, hexDump, visible } from "./format.js";

const ROWS = 8;

// What is being looked at, or null. A null `offset` follows the newest records, and a null `node_id` the leader.
let open = null;

export const isInspected = (one) => open?.topic === one.topic && open?.partition === one.partition;

export function openInspector(one, offset, page) {
  const node_id = isInspected(one) ? open.node_id : null;
  open = { topic: one.topic, partition: one.partition, node_id, offset, records: null, unseen: true };
  page.redraw();
  page.refresh();
}

export function closeInspector(page) {
  open = null;
  page.redraw();
}

/** Read the records again, but only if the replica has moved on, and not from under a selection. */
export async function refreshInspector(state, page) {
  const one = state.partitions.find(isInspected);
  if (!one || open.loading) return;
  const node = open.node_id ?? one.source;
  const version = JSON.stringify([open.offset, one.replicas.find((replica) => replica.node_id === node)]);
  if (version === open.version || (open.version && isTextSelected())) return;

  const asked = Object.assign(open, { version, loading: true });
  const fields = { topic: open.topic, partition: open.partition, node_id: node, offset: open.offset, limit: ROWS };
  const outcome = await get("api/records", fields).catch((error) => error);
  asked.loading = false;
  if (asked !== open) return;
  if (outcome instanceof Error) Object.assign(open, { problem: outcome.message, records: null, version: null });
  else Object.assign(open, { problem: null, records: outcome });
  page.redraw();
  if (open.unseen) document.querySelector(".inspector")?.scrollIntoView({ block: "nearest" });
  open.unseen = false;
}

function isTextSelected() {
  const selection = getSelection();
  return !selection.isCollapsed && Boolean(selection.anchorNode?.parentElement?.closest(".inspector"));
}

function move(change, page) {
  open = { ...open, location: null, chosen: null, version: null, loading: false, ...change };
  page.refresh();
}

async function locate(offset, page) {
  // Stop following the newest, or the chosen record would slide away.
  const asked = (open = { ...open, offset: open.records.offset, chosen: offset, loading: false });
  const fields = { topic: open.topic, partition: open.partition, node_id: open.records.node_id, offset };
  const outcome = await get("api/location", fields).catch((error) => error);
  if (asked !== open) return;
  open.location = outcome;
  page.redraw();
  document.querySelector(".location")?.scrollIntoView({ block: "nearest" });
}

export function inspector(one, page) {
  return h("div.inspector", { key: "inspector" },
    controls(one, page),
    open.problem && h("p.bad", {}, open.problem),
    open.records && table(one, open.records.records, page));
}

function controls(one, page) {
  const found = open.records;
  const go = (label, offset, enabled) => button(label, () => move({ offset }, page), { enabled: Boolean(enabled) });
  const hasOlder = found && found.offset > found.log_start;
  const jump = (event) => {
    event.preventDefault();
    move({ offset: Number(event.target.elements.offset.value) }, page);
  };
  const choose = (event) => move({ node_id: event.target.value ? Number(event.target.value) : null }, page);
  return h("div.row", {},
    go("Oldest", 0, hasOlder),
    go("Older", Math.max(0, found?.offset - ROWS), hasOlder),
    go("Newer", found?.next_offset, found && found.next_offset < found.log_end),
    go(open.offset === null ? "Following the newest" : "Follow the newest", null, open.offset !== null),
    h("form", { onsubmit: jump }, h("input", {
      name: "offset", type: "number", min: 0, required: "", placeholder: "Go to offset", "aria-label": "Go to offset",
    })),
    h("select", { onchange: choose, "aria-label": "Which replica to read" },
      h("option", { value: "" }, "the log drawn above"),
      one.replicas.map(({ node_id }) =>
        h("option", { value: node_id, selected: node_id === open.node_id ? "" : null }, `node ${node_id}'s replica`))));
}

function table(one, records, page) {
  if (records.length === 0) return h("p.quiet", {}, "No records here yet.");
  const titles = ["Offset", "Time", "Epoch", "Key", "Value"];
  return h("table.records", {},
    h("thead", {}, h("tr", {}, titles.map((title) => h("th", { scope: "col" }, title)))),
    h("tbody", {}, records.map((record) => row(one, record, page))));
}

function row(one, record, page) {
  const chosen = record.offset === open.chosen && Boolean(open.location);
  const toggle = () => (chosen ? move({}, page) : locate(record.offset, page));
  const about = { "aria-expanded": String(chosen), "aria-label": `Where offset ${record.offset} is stored` };
  return [
    h("tr", { key: record.offset, class: chosen ? "chosen" : null },
      h("td", {}, button(`${chosen ? "▾" : "▸"} ${record.offset}`, toggle, { class: "plain", ...about })),
      h("td", {}, clock(record.timestamp)),
      h("td", {}, record.epoch),
      h("td", {}, content(record, "key", "none")),
      h("td", {},
        content(record, "value", "tombstone"),
        record.truncated && h("small.tag", {}, `cut short; the value has ${bytes(record.value_size)}`),
        !record.committed && h("small.tag.warn", {}, "not committed"),
        record.headers.map((header) =>
          h("div.quiet", {}, h("bdi", {}, visible(header.name)), ": ", content(header, "value", "none"))))),
    chosen && h("tr.chosen", { key: "location" }, h("td", { colspan: 5 }, whereItLies(one, open.location))),
  ];
}

function content(holder, name, wordForNull) {
  const encoded = holder[`${name}_b64`];
  if (encoded !== undefined) return [h("bdi", {}, encoded), h("small.tag", {}, "base64")];
  if (!holder[name]) return h("small.tag", {}, holder[name] === null ? wordForNull : "empty");
  return h("bdi", { "data-field": name }, visible(holder[name]));
}

function whereItLies(one, found) {
  if (found instanceof Error) return h("p.location.bad", {}, found.message);
  const entry = found.index_entry;
  const stored = found.format === "json" ? visible(found.stored) : hexDump(found.stored, found.stored_position);
  return h("ol.location", {},
    h("li", {}, h("b", {}, "Segment "), h("code", {}, `${one.topic}/partition-${one.partition}/${found.file}`),
      ` on node ${found.node_id}`),
    h("li", {}, h("b", {}, "Index entry "), entry
      ? `offset ${count(entry.offset)} → byte ${count(entry.position)}: the nearest at or before this record`
      : "none at or before this record, so the scan starts at byte 0"),
    h("li", {}, h("b", {}, "Stored bytes "),
      `${count(found.stored_size)} from byte ${count(found.stored_position)}: `,
      found.format === "json" ? "its line" : "its batch's frame", found.truncated && ", cut short here",
      h("pre", { class: found.format, tabindex: 0 }, stored)));
}
