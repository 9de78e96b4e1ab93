// A recording (see page.py), with what the page needs to find its way in it. Nothing here knows a rule of Raft: it only
// compares one recorded state with the next.

export const CLIENT = 0;
export const RAFT_LOG = "Raft";

export class Run {
  constructor(recording) {
    this.recording = recording;
    this.steps = recording.steps.map((step) => ({ sent: [], events: [], ...step }));
    this.last = this.steps.length - 1;
    this.logNames = [...new Set(recording.logs.map((log) => log.name))];
    this.messages = new Map();
    for (const [id, message] of Object.entries(recording.messages)) {
      // A message may have been sent before the first step that was kept, and may never arrive.
      this.messages.set(Number(id), {
        found: [],
        calls: [],
        sentAt: -1,
        endedAt: Infinity,
        ...message,
        id: Number(id),
      });
    }
    let caption = null;
    this.steps.forEach((step, at) => {
      caption = step.caption ?? caption;
      step.standingCaption = caption;
      if (step.ended) this.messages.get(step.ended).endedAt = at;
      for (const id of step.sent) this.messages.get(id).sentAt = at;
    });
    for (const message of this.messages.values()) {
      message.request = this.messages.get(message.answers);
      if (message.request) message.request.response = message;
      message.neverLeft = Boolean(message.lost) && message.endedAt === Infinity;
      if (message.neverLeft) message.endedAt = message.sentAt;
    }
  }

  /** Each node's state after a step. */
  nodesAt(at) {
    return this.steps[at].nodes.map((position) => this.recording.nodes[position]);
  }

  /** A node's logs: all of them, or the one with this name. */
  logsOf(node, name) {
    return node.logs.map((position) => this.recording.logs[position]).filter((log) => !name || log.name === name);
  }

  cellsOf(log) {
    return log.cells.map((position) => {
      const [label, era, text] = this.recording.cells[position];
      return { label, era, text };
    });
  }

  /** The nodes that a step changed, each as it was before and as it is after. */
  changesAt(at) {
    if (at === 0) return [];
    const before = this.nodesAt(at - 1);
    return this.nodesAt(at).flatMap((node, place) => (node === before[place] ? [] : [[before[place], node]]));
  }

  /** Whether a step changed anything that is drawn while `logName` is shown. */
  hasChanges(at, logName) {
    const head = (node) => `${node.role} ${node.term} ${node.vote} ${node.troubles}`;
    return this.changesAt(at).some(([before, after]) => {
      const oldLogs = this.logsOf(before, logName);
      return head(before) !== head(after) || this.logsOf(after, logName).some((log) => !oldLogs.includes(log));
    });
  }

  isFault(at) {
    return this.steps[at].events.some((event) => event.kind === "fault");
  }

  /** A node stands for election or wins it, or a partition gets a leader. */
  isElection(at) {
    const rises = ([before, after]) =>
      ["candidate", "leader"].includes(after.role) && (after.role !== before.role || after.term !== before.term);
    return this.changesAt(at).some(rises) || this.steps[at].events.some((event) => event.kind === "leader");
  }

  isBroken(at) {
    return at === this.last && Boolean(this.recording.failure);
  }

  /** The steps and messages that are left when only one log is shown, or heartbeats are hidden. */
  filtered(logName, hidesHeartbeats) {
    const hasNews = this.steps.map((step, at) => step.events.length > 0 || this.hasChanges(at, logName));
    const lastCell = (node) => this.logsOf(node).map((log) => log.cells.at(-1));
    const storesRecords = (at) =>
      this.changesAt(at).some(([before, after]) => `${lastCell(before)}` !== `${lastCell(after)}`);
    // A heartbeat is kept if it or its reply has an effect, acknowledges records, or is more than a heartbeat.
    const isEmpty = (message) =>
      message.isHeartbeat &&
      !(hasNews[message.endedAt] && !message.lost) &&
      !(message.sentAt >= 0 && storesRecords(message.sentAt));
    const isIdle = (message) => [message, message.request, message.response].every((part) => !part || isEmpty(part));

    const messages = new Set();
    for (const message of this.messages.values()) {
      const concernsLog = !logName || message.logs.includes(logName);
      if (concernsLog && !(hidesHeartbeats && isIdle(message))) messages.add(message.id);
    }
    const steps = [];
    this.steps.forEach((step, at) => {
      const hasMessage = messages.has(step.ended) || step.sent.some((id) => messages.has(id));
      if (at === 0 || hasNews[at] || hasMessage || step.caption) steps.push(at);
    });
    return { steps, messages };
  }

  /** What an address is called. */
  nameOf(address) {
    if (address === CLIENT) return "the client";
    return `${this.recording.hasClients ? "broker" : "node"} ${address}`;
  }
}

export function routeOf(message) {
  return [message.sender, message.to].map((address) => (address === CLIENT ? "client" : address)).join(" → ");
}
