// A log's records, a page at a time. The steps are by records, since a compacted log has gaps between its offsets.

import { NOTHING_CHOSEN, addressed, go } from "./address.js";
import { get } from "./api.js";
import { button, h } from "./dom.js";
import { count } from "./format.js";
import { LiveAnswer } from "./live_answer.js";

export const ROWS = 8;

const answer = new LiveAnswer();

const asked = () => ({ offset: addressed("offset"), before: addressed("before") });
const question = () => JSON.stringify(asked());
const isFollowing = () => ["offset", "before", "key"].every((name) => addressed(name) === null);

export async function refreshPage(target, page) {
  if (isPaused(target)) return;
  if (await answer.refresh(target.subject, question(), target.version, () => read(target))) page.redraw();
}

/** Past the end of the log there is nothing to show, so show the newest. `asked` is kept to say so. */
async function read({ where }) {
  const wanted = asked();
  let found = await get("api/records", { ...where, ...wanted, limit: ROWS });
  if (found.records.length === 0 && found.has_older) found = await get("api/records", { ...where, limit: ROWS });
  return { ...found, asked: wanted.offset === null ? null : Number(wanted.offset) };
}

/** Records are not replaced from under a selection, or nothing could be copied from a busy log. */
function isPaused(target) {
  const selection = getSelection();
  const isSelecting = !selection.isCollapsed && Boolean(selection.anchorNode?.parentElement?.closest(".records"));
  return isSelecting && answer.answers(target.subject, question());
}

export function pageButtons(target) {
  const found = addressed("key") === null ? answer.about(target.subject) : null;
  const step = (label, to, enabled) =>
    button(label, () => go({ ...NOTHING_CHOSEN, ...to }), { enabled });
  return [
    step("Oldest", { offset: found?.log_start }, found?.has_older === true),
    step("Older", { before: found?.offset }, found?.has_older === true),
    step("Newer", { offset: found?.next_offset }, found?.next_offset < found?.log_end),
    step("Follow the newest", {}, !isFollowing()),
  ];
}

/** The `records`, the `offset` from which they were read, and a `notice` that says what they are. */
export function pageView(target) {
  const found = answer.about(target.subject);
  if (found === null) return { notice: h("p.quiet", {}, "Reading…"), records: [] };
  if (found instanceof Error) return { notice: h("p.bad", {}, found.message), records: [] };
  const isBehind = isPaused(target) && !answer.isFresh(target.subject, question(), target.version);
  const warning = isBehind ? "The log has changed. These records stay while text is selected." : surprise(found);
  const notice = warning ? h("p.warn", { role: "status" }, `⚠ ${warning}`) : h("p.quiet", {}, description(found));
  return { notice, records: found.records, offset: found.offset };
}

function description({ node_id, records }) {
  if (records.length === 0) return `Node ${node_id}'s replica has no records here.`;
  const range = `Offsets ${count(records[0].offset)} to ${count(records.at(-1).offset)} of node ${node_id}'s replica`;
  return isFollowing() ? `${range}, following the newest.` : `${range}.`;
}

/** Why the page does not have the offset that was asked for, or chosen, if it does not. */
function surprise({ asked, records, log_start, log_end }) {
  const chosen = addressed("record") === null ? null : Number(addressed("record"));
  const offset = chosen ?? asked;
  if (offset === null || records.some((record) => record.offset === offset)) return null;
  const missing = `There is no offset ${count(offset)}`;
  if (log_start === log_end) return `${missing}: the log is empty.`;
  if (offset >= log_end) return `${missing} yet: the last is ${count(log_end - 1)}.`;
  if (offset < log_start) return `${missing} any more: the log starts at ${count(log_start)}.`;
  const isOnThisPage = asked !== null && offset >= asked && offset < records.at(-1)?.offset;
  return isOnThisPage ? `${missing}: the log has a gap there, such as compaction leaves.` : null;
}
