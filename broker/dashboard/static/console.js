// One text command at a time, with the reply as netcat would show it. The arrow keys bring back earlier lines.

import { post } from "./api.js";
import { button, byId, draw, h } from "./dom.js";

const MOST_KEPT = 50;

const exchanges = [];
let sent = 0;
let stepsBack = 0;
let earlier = Promise.resolve(); // commands run in the order in which they were typed

/** A button that puts `line` in the console, ready to be changed or sent. */
export function suggestion(line) {
  const fill = () => {
    byId("command").value = line;
    byId("command").focus();
  };
  return button(line, fill, { class: "command" });
}

export function startConsole(page) {
  const input = byId("command");
  byId("console").onsubmit = (event) => {
    event.preventDefault();
    if (input.value.trim()) send(input.value, page);
    input.value = "";
    stepsBack = 0;
  };
  input.onkeydown = (event) => {
    const step = { ArrowUp: 1, ArrowDown: -1 }[event.key];
    if (!step || (step < 0 && stepsBack === 0)) return;
    event.preventDefault();
    stepsBack = Math.min(exchanges.length, stepsBack + step);
    input.value = stepsBack === 0 ? "" : exchanges.at(-stepsBack).line;
  };
}

function send(line, page) {
  const exchange = { number: ++sent, line, ok: true, reply: "…", note: null };
  exchanges.push(exchange);
  if (exchanges.length > MOST_KEPT) exchanges.shift();
  drawReplies();
  earlier = earlier.then(async () => {
    Object.assign(exchange, await post("api/command", { line }).catch(failure));
    drawReplies();
    page.refresh();
  });
}

function failure(error) {
  const note = error.code === "NO_ANSWER" ? "The command may or may not have run." : null;
  return { ok: false, reply: `✕ ${error.message}`, note };
}

function drawReplies() {
  const replies = byId("replies");
  draw(replies, exchanges.map(({ number, line, ok, reply, note }) =>
    h("div", { key: number },
      h("pre.typed", {}, `> ${line}`),
      h(ok ? "pre.reply" : "pre.reply.bad", {}, reply.trimEnd()),
      note && h("p.quiet", {}, note))));
  replies.scrollTop = replies.lastElementChild.offsetTop; // a long reply is read from its start
}
