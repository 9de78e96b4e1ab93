// First steps, from an empty broker to a rebalance. Which comes next is read from the state and is not remembered, so
// a step that was typed into netcat counts too.

import { suggestion } from "./console.js";
import { h } from "./dom.js";
import { hostOf } from "./header.js";
import { ownNode } from "./knowledge.js";

const GROUP = "billing";
const CREATE = "CREATE_TOPIC orders 2";
const produce = (topic) => `PRODUCE ${topic} auto key=alice two coffees`;
const join = (member, topic) => `JOIN_GROUP ${GROUP} ${member} ${topic}`;

/** In place of the partitions, while there are none. */
export function firstSteps(state) {
  const own = ownNode(state);
  return h("div.first-steps", {},
    h("h3", {}, "No topics yet"),
    h("p", {}, "In a terminal, run ", h("code", {}, `nc ${hostOf(state, own).replace(/[[\]]/g, "")} ${own.port}`),
      state.needs_token && [", send ", h("code", {}, "AUTH <token>"), ","],
      " and type these lines. Or choose one, to put it in the console below."),
    h("ol", {}, [CREATE, produce("orders"), join("ann", "orders")].map((line) => h("li", {}, suggestion(line)))));
}

export function nextStep(state) {
  const [words, line] = stepWithRecords(state) ?? stepWithGroup(state) ?? lastStep(state);
  return h("p", { id: "next-step" }, h("span.quiet", {}, `Next, ${words} `), line && suggestion(line));
}

function stepWithRecords(state) {
  if (state.topic_count === 0) return ["create a topic:", CREATE];
  const { partitions } = state;
  if (partitions.length === 0) return null;
  if (partitions.every((one) => one.log_end === 0)) return ["write a record:", produce(partitions[0].topic)];

  const isHere = (one) => one.replicas.some((replica) => replica.node_id === state.node_id);
  const readable = partitions.find((one) => one.high_watermark > one.log_start && isHere(one));
  const hasFetched = state.nodes.some((node) => node.counters?.records_out > 0);
  if (!readable || hasFetched || state.group_count > 0) return null;
  const local = readable.leader === state.node_id ? "" : " local=true";
  return ["read it back:", `FETCH ${readable.topic} ${readable.partition} ${readable.log_start}${local}`];
}

/** Only ever with the group and the members that these steps make: a real group is not for a hint to meddle with. */
function stepWithGroup(state) {
  if (state.group_count === 0 && state.topics.length > 0) return ["join a group:", join("ann", state.topics[0].topic)];
  const group = state.groups.find((one) => one.group === GROUP);
  if (group?.waits.some((wait) => wait.owner === "ann")) return ["let ann hand over:", `HEARTBEAT ${GROUP} ann`];
  if (group?.member_count !== 1 || group.members[0].member !== "ann") return null;

  const readerOf = (one) => one.groups.find((reader) => reader.group === GROUP && reader.owner === "ann");
  const owned = state.partitions.filter(readerOf);
  const unread = owned.find((one) => readerOf(one).lag > 0);
  if (unread && owned.every((one) => readerOf(one).next_offset === null)) {
    const position = `${unread.topic} ${unread.partition} ${unread.high_watermark}`;
    return ["say how far ann has read:", `COMMIT_OFFSET ${GROUP} ${position} member=ann`];
  }
  return owned.length > 1 ? ["share the work:", join("bob", owned[0].topic)] : null;
}

function lastStep(state) {
  if (!state.faults_enabled || state.nodes.length === 1) return ["see what else there is:", "HELP"];
  const hasFaults = state.nodes.some(({ running, faults }) => running && (faults?.cut.length || faults?.delay_ms));
  if (hasFaults) return ["press Heal all links, and watch the logs catch up."];
  const isWhole = state.nodes.every((node) => node.reachable);
  if (isWhole) return ["press Isolate on the controller, and watch the timeline."];
  return ["ask the controller who is alive:", "DESCRIBE_CLUSTER"];
}
