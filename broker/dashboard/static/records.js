// The table of records. A long one is folded to a line or two, so that it does not push the others off the screen.

import { addressed } from "./address.js";
import { button, h } from "./dom.js";
import { bytes, dayAndClock, visible } from "./format.js";
import { locationView } from "./location.js";

const TITLES = ["Offset", "Time", "Epoch", "Key", "Value"];
const FOLDED = { key: 24, value: 64, header: 40, headers: 2 }; // characters of each, and how many headers
const UNFOLDED = { key: Infinity, value: Infinity, header: Infinity, headers: Infinity };

const unfolded = new Set(); // of rows, each named by its replica and its offset

export function recordTable(target, records, choose, page) {
  return h("table.records", {},
    h("thead", {}, h("tr", {}, TITLES.map((title) => h("th", { scope: "col" }, title)))),
    h("tbody", {}, records.map((record) => row(target, record, choose, page))));
}

function row(target, record, choose, page) {
  const { offset } = record;
  const chosen = String(offset) === addressed("record");
  const about = { "aria-expanded": String(chosen), "aria-label": `Where offset ${offset} is stored` };
  const name = `${target.subject} at ${offset}`;
  const isUnfolded = unfolded.has(name);
  const most = isUnfolded ? UNFOLDED : FOLDED;
  const toggleFold = () => {
    if (!unfolded.delete(name)) unfolded.add(name);
    page.redraw();
  };
  const fold = { class: "fold", "aria-expanded": String(isUnfolded), "aria-label": `All of offset ${offset}` };
  return [
    h("tr", { key: offset, class: chosen ? "chosen" : null },
      h("td", {}, button(offset, () => choose(chosen ? null : offset), { class: "plain opens", ...about })),
      h("td.quiet", {}, dayAndClock(record.timestamp)),
      h("td", {}, record.epoch),
      h("td", {}, content(record, "key", "none", most.key)),
      h("td", {},
        isLong(record) && button(isUnfolded ? "Less" : "More", toggleFold, fold),
        content(record, "value", "tombstone", most.value),
        isUnfolded && record.truncated && h("small.tag", {}, `cut short; the value has ${bytes(record.value_size)}`),
        !record.committed && h("small.tag.warn", {}, "not committed"),
        record.headers.slice(0, most.headers).map((header) => headerLine(header, most.header)))),
    chosen && h("tr.chosen", { key: "location" }, h("td", { colspan: TITLES.length }, locationView(target, offset))),
  ];
}

const textOf = (holder, name) => holder[`${name}_b64`] ?? holder[name] ?? "";

/** At most `most` characters, and only the first line unless there is no limit. */
function beginning(text, most) {
  if (most === Infinity) return text;
  const start = [...text.split("\n")[0]].slice(0, most).join("");
  return start === text ? text : `${start}…`;
}

function isLong(record) {
  const isCut = (text, most) => beginning(text, most) !== text;
  return isCut(textOf(record, "key"), FOLDED.key) || isCut(textOf(record, "value"), FOLDED.value) ||
    record.headers.length > FOLDED.headers ||
    record.headers.some((header) => isCut(header.name, FOLDED.header) || isCut(textOf(header, "value"), FOLDED.header));
}

function headerLine(header, most) {
  const name = h("bdi", {}, visible(beginning(header.name, most)));
  return h("div.quiet", {}, name, ": ", content(header, "value", "none", most));
}

function content(holder, name, wordForNull, most) {
  const text = beginning(textOf(holder, name), most);
  if (`${name}_b64` in holder) return [h("bdi", {}, text), h("small.tag", {}, "base64")];
  if (!text) return h("small.tag", {}, holder[name] === null ? wordForNull : "empty");
  return h("bdi", { "data-field": name }, visible(text));
}
