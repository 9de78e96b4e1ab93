// What this node knows to have happened, newest first. A run of like events is folded into one row, so that the
// election and the changes of leader are what one sees.

import { byId, draw, h } from "./dom.js";
import { clock, day, dayAndClock, duration, plural } from "./format.js";
import { oldMetadataTag } from "./knowledge.js";

const LATE_MS = 2000; // a node in touch with the controller learns of a change far sooner
const LONGEST_RUN_MS = 10000; // a row has one time, so what it folds must be close to that
const MOST_LEADER_ROWS = 3; // so few changes of leader are worth a row each
const ROUTINE = { roll: "new segment", cleaning: "cleaning" };

let drawnEvents = null;

export function drawTimeline(state) {
  const newestDay = day(state.timeline.at(-1)?.time ?? state.time);
  draw(byId("timeline-note"), oldMetadataTag(state), h("span", {}, `${newestDay}, newest first`));

  const events = state.timeline.map(keyOf).join();
  if (events === drawnEvents) return;
  drawnEvents = events;
  const rows = runsOf(state.timeline).reverse().map((run, position, runs) => {
    const itsDay = day(run[0].time);
    const startsDay = position > 0 && itsDay !== day(runs[position - 1][0].time);
    return [startsDay && h("li.aside", { key: itsDay }, h("b", {}, itsDay)), row(run)];
  });
  const limit = `Node ${state.node_id} lists only the latest events, and none from before it last started.`;
  draw(byId("timeline"), rows, h("li.aside.quiet", { key: "limit" }, limit));
}

const keyOf = (event) => `${event.id} ${event.time}`; // ids start again when the broker does

/** Oldest first, both the runs and the events in each. */
function runsOf(events) {
  const runs = [];
  for (const event of events) {
    const run = runs.at(-1);
    if (run && belongsWith(run[0], event)) run.push(event);
    else runs.push([event]);
  }
  const isWorthFolding = (run) => run[0].kind !== "leader" || run.length > MOST_LEADER_ROWS;
  return runs.flatMap((run) => (isWorthFolding(run) ? [run] : run.map((event) => [event])));
}

function belongsWith(first, event) {
  const canFold = event.summary !== null || event.kind in ROUTINE;
  const isAlike = event.kind === first.kind && event.summary === first.summary;
  return canFold && isAlike && event.time - first.time < LONGEST_RUN_MS;
}

function row(run) {
  const [{ time, learned_time, kind }] = run;
  const delay = learned_time - time;
  const late = delay > LATE_MS && h("small.tag.warn", {}, `learned ${duration(delay)} later`);
  return h("li", { key: keyOf(run[0]), "data-kind": kind },
    h("time.quiet", { datetime: new Date(time).toISOString(), title: dayAndClock(time) }, clock(time)),
    h("span.kind", {}, kind === "isr" ? "ISR" : kind),
    run.length === 1 && run[0].count === 1
      ? h("span", {}, textOf(run[0]), late)
      : h("details", {}, h("summary", {}, summaryOf(run), late), run.map((event) => h("p", {}, textOf(event)))));
}

const textOf = ({ kind, text }) => text.replace(`${kind}: `, "");

function summaryOf(run) {
  const [{ kind, summary }] = run;
  const total = run.reduce((sum, event) => sum + event.count, 0);
  return summary ? `${summary} of ${plural(total, "partition")}` : plural(total, ROUTINE[kind] ?? "more change");
}
