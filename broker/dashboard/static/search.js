// Searching one replica for a key, from old to new. The broker reads a few thousand records for each request, so the
// search shows its progress, can be stopped, and never holds up the broker's clients for long.

import { addressed, go } from "./address.js";
import { get } from "./api.js";
import { button, h } from "./dom.js";
import { count, plural } from "./format.js";
import { ROWS } from "./pages.js";

const MOST_STEPS = 200; // about a million records; then the reader is asked whether to go on

// The present search, or null. `last` is the broker's latest reply, and `steps` counts them.
let search = null;

const questionOf = (target) => JSON.stringify([target.subject, addressed("key"), addressed("offset")]);

export function endSearch() {
  search = null;
}

/** When the log changes, a search that took one step is simply made again. A longer one is marked as old instead. */
export function refreshSearch(target, page) {
  const isNew = search?.question !== questionOf(target);
  const isWorthRepeating = () => search.problem || (search.steps === 1 && search.version !== target.version);
  if (isNew) run(target, page);
  else if (!search.running && isWorthRepeating()) run(target, page, search);
}

/** What `earlier` found stays on the screen until the first reply, so that the rows do not flicker. */
async function run(target, page, earlier = { matches: [], last: null, problem: null }) {
  const own = { ...earlier, question: questionOf(target), version: target.version, steps: 0, running: true };
  search = own;
  const key = addressed("key");
  let offset = addressed("offset");
  let matches = [];
  while (search === own && own.running) {
    try {
      const last = await get("api/search", { ...target.where, key, offset, limit: ROWS - matches.length });
      matches = [...matches, ...last.records];
      offset = last.next_offset;
      Object.assign(own, { matches, last, problem: null, steps: own.steps + 1 });
      if (matches.length === ROWS || offset >= last.log_end || own.steps === MOST_STEPS) own.running = false;
    } catch (error) {
      Object.assign(own, { matches, problem: error.message, running: false });
    }
    page.redraw();
  }
}

/** As `pageView` in pages.js. */
export function searchView(target, page) {
  if (search?.question !== questionOf(target) || !(search.last || search.problem)) {
    return { notice: h("p.quiet", {}, "Searching…"), records: [] };
  }
  const notice = search.problem ? h("p.bad", {}, search.problem) : progress(target, page);
  return { notice, records: search.matches, offset: addressed("offset") };
}

function progress(target, page) {
  const { last, matches, steps } = search;
  const start = Math.min(last.next_offset, Math.max(last.log_start, Number(addressed("offset"))));
  const isComplete = last.next_offset >= last.log_end;
  const isBusy = search.running && steps > 0;
  const isOld = !search.running && steps > 1 && search.version !== target.version;
  const searched = isComplete && start === last.log_start
    ? "in the whole log"
    : `from offset ${count(start)} up to ${count(last.next_offset)}, of ${count(last.log_end)}`;
  const stop = () => (search.running = false);
  return h("p.row", {},
    button("Stop", stop, { enabled: isBusy }),
    button("Search on", () => go({ offset: last.next_offset, record: null }), { enabled: !isBusy && !isComplete }),
    h("progress", { max: last.log_end - start || 1, value: last.next_offset - start, "aria-label": "Searched so far" }),
    h("span", {}, `${plural(matches.length, "record")} with this key ${searched}.`),
    isOld && [h("span.warn", {}, "⚠ The log has changed since."), button("Search again", () => run(target, page))],
    isComplete && matches.length === 0 && elsewhere(target, last.key_partition));
}

function elsewhere({ where, partitionCount }, partition) {
  if (partitionCount === 1 || partition === where.partition) return null;
  const name = `${where.topic}/${partition}`;
  const look = () => go({ filter: name, skip: null, open: name, replica: null, offset: null });
  return h("span", {}, `PRODUCE with auto sends it to ${name}. `, button(`Search ${name}`, look));
}
