// The space-time diagram. Each node is a line, each step a column, and each message an arrow. The chosen step is the
// last column, and what is still on its way points into the margin after it. Only the columns in view are drawn, so
// the length of a run does not matter.

import { h } from "./dom.js";
import { visible } from "./format.js";
import { CLIENT, RAFT_LOG, routeOf } from "./run.js";

// In rem.
const MARGIN = 7.6;
const AXIS = 1.3;
const CHIP = 1.3;
const NARROWEST_WITH_LABELS = 2.5;

/** `lanes` has the top and the height of each node's card, by address, in pixels. */
export function diagram(view, { width, height, lanes, rem }) {
  const columnWidth = view.columnWidth * rem;
  const margin = width - MARGIN * rem;
  const count = Math.max(1, Math.floor(margin / columnWidth - 0.5));
  const columns = [...view.shown.steps.filter((at) => at < view.at), view.at].slice(-count);
  const frame = {
    rem,
    height,
    margin,
    columns,
    columnWidth,
    lanes,
    y: (address) => lanes.get(address).top + lanes.get(address).height / 2,
    /** A step that has no column of its own lies between two. */
    x(at) {
      const place = columns.findIndex((column) => column >= at);
      return margin - (columns.length - place + (columns[place] === at ? -0.3 : 0.2)) * columnWidth;
    },
  };

  const inView = [...view.run.messages.values()].filter(
    (message) => message.sentAt <= view.at && message.endedAt >= columns[0] && isDrawn(view, message),
  );
  const arrows = inView.map((message) => arrow(view, frame, message));
  const underway = inView.filter((message) => message.endedAt > view.at);
  const drawing = [
    h("svg", { width, height, "aria-hidden": "true" }, rulers(view, frame), lines(view, frame), arrows),
    axis(view, frame),
    view.columnWidth >= NARROWEST_WITH_LABELS && arrivalLabels(view, frame, inView),
    chips(view, frame, underway),
  ];
  return { drawing, messages: inView };
}

function isDrawn(view, message) {
  const isOfThisStep = message.endedAt === view.at || message.sentAt === view.at;
  const isWaiting = view.isLive && view.at === view.run.last && message.endedAt === Infinity;
  return (
    view.shown.messages.has(message.id) ||
    message === view.message ||
    isWaiting ||
    (isOfThisStep && !view.shown.steps.includes(view.at))
  );
}

function rulers(view, { columns, x, height, rem }) {
  return columns.map((at) => {
    const kind = view.run.isBroken(at) ? "broken" : at === view.at ? "now" : view.run.isFault(at) ? "fault" : null;
    return kind && h("path.ruler", { key: `ruler ${at}`, class: kind, d: `M${x(at)} ${AXIS * rem}V${height}` });
  });
}

/** A leader's line is thick, a candidate's dashed, and that of a node that is down dotted. */
function lines(view, { columns, x, y, lanes, margin, rem }) {
  const end = margin + MARGIN * rem;
  return [...lanes.keys()].flatMap((address) => {
    const roleAt = (at) => {
      const node = view.run.nodesAt(at).find((each) => each.id === address);
      if (!node || !view.logName || node.role === "down" || view.logName === RAFT_LOG) return node?.role;
      return view.run.logsOf(node, view.logName)[0]?.facts[0] === "leader" ? "leader" : "follower";
    };
    const stretches = [{ from: 0, role: roleAt(Math.max(0, columns[0] - 1)) }];
    for (const at of columns) {
      if (roleAt(at) !== stretches.at(-1).role) stretches.push({ from: x(at), role: roleAt(at) });
    }
    return stretches.map(({ from, role }, place) => {
      const to = stretches[place + 1]?.from ?? end;
      return h("path.lane", { key: `lane ${address} ${place}`, class: role, d: `M${from} ${y(address)}H${to}` });
    });
  });
}

function axis(view, { columns, x, columnWidth, rem }) {
  let lastTimeAt = -Infinity;
  return columns.map((at, place) => {
    const { run } = view;
    const mark = run.isBroken(at) ? "✕" : run.isFault(at) ? "⚡" : run.isElection(at) ? "★" : "";
    const time = run.steps[at].time;
    const isNewTime = place === 0 || time !== run.steps[columns[place - 1]].time;
    const showsTime = isNewTime && x(at) - lastTimeAt > 3.4 * rem;
    if (showsTime) lastTimeAt = x(at);
    const properties = {
      key: `axis ${at}`,
      style: `left: ${x(at)}px; min-width: ${columnWidth}px`,
      onclick: () => view.go(at),
    };
    return h("span.tick", properties, mark, showsTime && time.toFixed(3));
  });
}

/** Where an arrow ends. One that is lost stops short of its addressee. */
function tip(view, { x, y, margin, columnWidth, rem }, message) {
  const [from, to] = [y(message.sender), y(message.to)];
  if (message.endedAt > view.at) return [margin + 0.3 * rem, to];
  if (!message.lost) return [x(message.endedAt), to];
  return [x(message.endedAt) + (message.neverLeft ? 0.6 * columnWidth : 0), to - Math.sign(to - from) * 0.9 * rem];
}

function arrow(view, frame, message) {
  const isOld = message.sentAt < frame.columns[0];
  const [x1, y1] = [isOld ? -frame.columnWidth : frame.x(message.sentAt), frame.y(message.sender)];
  const [x2, y2] = tip(view, frame, message);
  const isUnderway = message.endedAt > view.at;
  const size = 0.6 * frame.rem;
  const angle = Math.atan2(y2 - y1, x2 - x1);
  const barb = (turn) => `${x2 - size * Math.cos(angle + turn)} ${y2 - size * Math.sin(angle + turn)}`;
  const cross = `M${x2 - size / 2} ${y2 - size / 2}l${size} ${size}m0 ${-size}l${-size} ${size}`;
  const end = message.lost && !isUnderway ? cross : `M${barb(0.4)}L${x2} ${y2}L${barb(-0.4)}`;
  const looks = `${lookOf(view, message)} ${isUnderway ? "underway" : ""} ${isUnderway && isOld ? "straggling" : ""}`;
  const shaft = `M${x1} ${y1}L${x2} ${y2}`;
  return [
    h("path.arrow.shaft", { key: `shaft ${message.id}`, class: looks, d: shaft }),
    h("path.arrow", { key: `end ${message.id}`, class: looks, d: end }),
    h("path.target", { key: `target ${message.id}`, d: shaft, onclick: () => view.chooseMessage(message.id) }),
  ];
}

function lookOf(view, message) {
  const isLost = message.lost && message.endedAt <= view.at;
  const kind = isLost ? "lost" : message.isRefusal ? "refusal" : view.shown.messages.has(message.id) ? "" : "idle";
  return `${kind} ${message === view.message ? "chosen" : ""}`;
}

function label(view, message, left, top, look) {
  const properties = {
    key: `label ${message.id}`,
    type: "button",
    class: `${look} ${lookOf(view, message)}`,
    style: `left: ${left}px; top: ${top}px`,
    title: visible(`${routeOf(message)} ${message.text}`),
    "data-message": message.id,
    onclick: () => view.chooseMessage(message.id),
  };
  const sender = look === "chip" && message.sender !== CLIENT ? `${message.sender}: ` : "";
  return h("button.label", properties, `${sender}${message.isRefusal ? "✗ " : ""}${message.label}`);
}

/**
 * A label goes where its arrow ends, on the other side of the line, and further out if another is in the way. Messages
 * that were lost as they set out share one label, where they start.
 */
function arrivalLabels(view, { x, y, rem, height }, messages) {
  const isFirstLost = (message) =>
    message === messages.find((other) => other.neverLeft && other.sentAt === message.sentAt);
  const ended = messages.filter(
    (message) => message.endedAt <= view.at && (!message.neverLeft || isFirstLost(message)),
  );
  const taken = new Map(); // a side of a line -> where the last label next to it ends
  return ended
    .sort((one, other) => one.endedAt - other.endedAt)
    .map((message) => {
      const [near, far] = message.neverLeft ? [message.sender, message.to] : [message.to, message.sender];
      const left = x(message.endedAt);
      const halfWidth = 0.27 * rem * (message.label.length + (message.isRefusal ? 2.5 : 0.5));
      const side = Math.sign(y(near) - y(far));
      const isCrowded = taken.get(`${near} ${side}`) > left - halfWidth;
      if (!isCrowded) taken.set(`${near} ${side}`, left + halfWidth);
      const top = y(near) + side * (isCrowded ? 1.9 : 0.8) * rem;
      return label(view, message, left, Math.min(top, height - 0.6 * rem), "arrived");
    });
}

/** The messages on their way to each node, the oldest first, and as many as there is room for. */
function chips(view, { lanes, margin, y, rem }, underway) {
  return [...lanes].map(([address, lane]) => {
    const waiting = underway.filter((message) => message.to === address);
    const room = Math.max(1, Math.floor(lane.height / (CHIP * rem)));
    const listed = waiting.length > room ? waiting.slice(0, room - 1) : waiting;
    const rows = Math.min(waiting.length, room);
    const [left, top] = [margin + 0.4 * rem, (row) => y(address) + (row - (rows - 1) / 2) * CHIP * rem];
    const rest = { key: `rest ${address}`, style: `left: ${left}px; top: ${top(rows - 1)}px` };
    return [
      listed.map((message, row) => label(view, message, left, top(row), "chip")),
      waiting.length > listed.length && h("span.label.chip", rest, `${waiting.length - listed.length} more`),
    ];
  });
}
