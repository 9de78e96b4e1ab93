// Inside one partition: which replica is open, the controls, and beneath them a page of records or a search.

import { NOTHING_CHOSEN, addressed, go } from "./address.js";
import { button, h } from "./dom.js";
import { refreshLocation } from "./location.js";
import { pageButtons, pageView, refreshPage } from "./pages.js";
import { recordTable } from "./records.js";
import { endSearch, refreshSearch, searchView } from "./search.js";

let scrolledTo = null; // the name of the partition that was last brought into view

export const nameOf = (one) => `${one.topic}/${one.partition}`;

export const isInspected = (one) => addressed("open") === nameOf(one);

/** A null `offset` follows the newest records. */
export function openInspector(one, offset) {
  go({ ...NOTHING_CHOSEN, open: nameOf(one), replica: isInspected(one) ? addressed("replica") : null, offset });
}

export function closeInspector() {
  go({ ...NOTHING_CHOSEN, open: null, replica: null });
}

/**
 * The replica that is being read. `where` names it in a request. `subject` tells it from every other, even of a topic
 * that had the same name, and `version` differs whenever its records may.
 */
function targetOf(state, one) {
  const node_id = addressed("replica") ?? one.source;
  const { topic_id, partition_count } = state.topics.find((topic) => topic.topic === one.topic);
  return {
    where: { topic: one.topic, partition: one.partition, node_id },
    partitionCount: partition_count,
    subject: `${topic_id}/${one.partition} on ${node_id}`,
    version: JSON.stringify(one.replicas.find((replica) => replica.node_id === Number(node_id))),
  };
}

export async function refreshInspector(state, page) {
  const one = state.partitions.find(isInspected);
  if (!one || addressed("key") === null) endSearch();
  if (!one) {
    scrolledTo = null;
    return;
  }
  const target = targetOf(state, one);
  if (addressed("key") === null) await refreshPage(target, page);
  else refreshSearch(target, page);
  if (scrolledTo !== nameOf(one)) document.querySelector(".inspector")?.scrollIntoView({ block: "nearest" });
  scrolledTo = nameOf(one);
  await refreshLocation(target, page);
}

export function inspector(state, one, page) {
  const target = targetOf(state, one);
  const { notice, records, offset } = addressed("key") === null ? pageView(target) : searchView(target, page);
  // Choosing a record stops following the newest, or the record would slide away.
  const choose = (record) => go({ record, offset, before: null });
  return h("div.inspector", { key: "inspector" },
    h("div.row", {}, pageButtons(target), replicaChooser(one)),
    h("div.row", {},
      field("offset", "Go to offset", "Go", (text) => text.replace(/[,\s]/g, "")),
      field("key", "Search by key", "Search", (text) => text)),
    h("div.notice", {}, notice),
    records.length > 0 && recordTable(target, records, choose, page));
}

/** A box that puts one field of the address in place of all that chose the records before. */
function field(name, label, verb, tidy) {
  const submit = (event) => {
    event.preventDefault();
    endSearch(); // asking for the same key again searches again
    go({ ...NOTHING_CHOSEN, [name]: tidy(event.target.elements[name].value) });
  };
  const value = name === "offset" && addressed("key") !== null ? "" : (addressed(name) ?? "");
  return h("form.row", { onsubmit: submit },
    h("input", { name, value, placeholder: label, "aria-label": label, autocomplete: "off" }),
    button(verb, null, { type: "submit" }));
}

function replicaChooser(one) {
  const choose = (event) => go({ replica: event.target.value, record: null });
  return h("select", { onchange: choose, value: addressed("replica") ?? "", "aria-label": "Which replica to read" },
    h("option", { value: "" }, "the log drawn above"),
    one.replicas.map(({ node_id }) => h("option", { value: node_id }, `node ${node_id}'s replica`)));
}
