// Text commands, with each reply as netcat would show it. The arrow keys bring back earlier lines.

import { post } from "./api.js";
import { button, byId, draw, h } from "./dom.js";

const MOST_KEPT = 200; // and so the most that can be pasted at once
const LONG_POLL = /^\s*(FETCH|FETCH_MANY|HEARTBEAT)\s.*\bwait_ms=0*[1-9]/i;
const MOST_LONG_POLLS = 3; // a browser opens only six connections to a broker, and the page needs some too
const HEAD_START_MS = 300; // for a long poll to reach the broker before the command that should wake it

const exchanges = [];
let sent = 0;
let stepsBack = 0;
let longPolls = 0;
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
  // It is a textarea of one row, because an input turns the line breaks of pasted text into spaces.
  const input = byId("command");
  const submit = () => {
    sendAll(commandsIn(input.value), page);
    input.value = "";
    stepsBack = 0;
  };
  byId("console").onsubmit = (event) => {
    event.preventDefault();
    submit();
  };
  input.oninput = () => {
    if (!input.value.includes("\n")) return;
    const lines = commandsIn(input.value);
    if (lines.length > 1) submit();
    else input.value = lines[0] ?? "";
  };
  input.onkeydown = (event) => {
    if (event.isComposing) return; // these keys then belong to the input method
    if (event.key === "Enter") submit();
    else if (event.key === "ArrowUp") recall(input, 1);
    else if (event.key === "ArrowDown" && stepsBack > 0) recall(input, -1);
    else return;
    event.preventDefault();
  };
  byId("console-size").onclick = () => {
    const isTall = byId("replies").classList.toggle("tall");
    byId("console-size").setAttribute("aria-pressed", isTall);
  };
}

/** The broker skips blank lines and comments too. */
const commandsIn = (text) => text.split("\n").filter((line) => line.trim() && !line.trimStart().startsWith("#"));

function recall(input, step) {
  stepsBack = Math.min(exchanges.length, stepsBack + step);
  input.value = stepsBack === 0 ? "" : exchanges.at(-stepsBack).line;
}

function sendAll(lines, page) {
  if (lines.length > MOST_KEPT) {
    const reply = `✕ None of these ${lines.length} lines was run. Paste at most ${MOST_KEPT}, or use netcat.`;
    return answer(begin(lines[0]), { ok: false, reply });
  }
  const begun = lines.map(begin);
  drawReplies(begun[0]);
  for (const exchange of begun) {
    earlier = earlier.then(() => (LONG_POLL.test(exchange.line) ? runAside(exchange, page) : run(exchange, page)));
  }
}

function begin(line) {
  exchanges.push({ number: ++sent, line, ok: true, reply: "…", note: null });
  if (exchanges.length > MOST_KEPT) exchanges.shift();
  return exchanges.at(-1);
}

async function run(exchange, page) {
  answer(exchange, await post("api/command", { line: exchange.line }).catch(failure));
  page.refresh();
}

/** A long poll waits for some other command, so it must not hold up those that follow it. */
async function runAside(exchange, page) {
  if (longPolls === MOST_LONG_POLLS) {
    return answer(exchange, { ok: false, reply: `✕ Not run: ${MOST_LONG_POLLS} commands are waiting already.` });
  }
  longPolls++;
  answer(exchange, { reply: "… waiting. Other commands can be sent meanwhile." });
  const finished = run(exchange, page).finally(() => longPolls--);
  await Promise.race([finished, new Promise((resolve) => setTimeout(resolve, HEAD_START_MS))]);
}

function failure(error) {
  const note = error.code === "NO_ANSWER" ? "The command may or may not have run." : null;
  return { ok: false, reply: `✕ ${error.message}`, note };
}

function answer(exchange, outcome) {
  Object.assign(exchange, outcome);
  drawReplies(exchange);
}

/** Scrolls to the start of the exchange `inView`, since that is where a long reply is read from. */
function drawReplies(inView) {
  const replies = byId("replies");
  draw(replies, exchanges.map(({ number, line, ok, reply, note }) =>
    h("div", { key: number },
      h("pre.typed", {}, `> ${line}`),
      h(ok ? "pre.reply" : "pre.reply.bad", {}, reply.trimEnd()),
      note && h("p.quiet", {}, note))));
  replies.scrollTop = replies.children[exchanges.indexOf(inView)]?.offsetTop ?? replies.scrollTop;
}
