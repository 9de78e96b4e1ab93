// The consumer groups in brief. Their offsets are drawn on the partitions.

import { suggestion } from "./console.js";
import { byId, draw, h } from "./dom.js";
import { count, plural } from "./format.js";

export function drawGroups(state) {
  const hidden = state.group_count - state.groups.length;
  const topic = state.topics[0]?.topic;
  const join = `JOIN_GROUP billing ann ${topic}`;
  draw(byId("groups"),
    state.group_count === 0 && h("p.quiet", {}, "None yet.", topic && [" Try ", suggestion(join)]),
    state.groups.map(group),
    hidden > 0 && h("p.quiet", { key: "more" }, `and ${count(hidden)} more; LIST_GROUPS names them all`));
}

function group(one) {
  const members = one.members.map((member) => `${member.member} (${plural(member.partition_count, "partition")})`);
  if (one.member_count > members.length) members.push(`and ${count(one.member_count - members.length)} more`);
  return h("p.group", { key: `group ${one.group}`, "data-group": one.group },
    h("b", {}, one.group),
    h("span.quiet", {}, `generation ${one.generation}`),
    h("span.members", {}, members.join(", ") || "no members"),
    h("b", {}, `lag ${one.lag_complete ? "" : "at least "}${count(one.lag)}`));
}
