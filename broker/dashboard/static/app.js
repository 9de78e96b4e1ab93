// The loop: ask for the state twice a second, and draw it. A hidden tab asks for nothing.

import { get, remembered, token } from "./api.js";
import { drawCluster } from "./cluster.js";
import { startConsole } from "./console.js";
import { byId } from "./dom.js";
import { drawGroups } from "./groups.js";
import { drawHeader } from "./header.js";
import { refreshInspector } from "./inspector.js";
import { drawPartitions, partitionWindow, startFinder } from "./partitions.js";
import { drawTelemetry } from "./telemetry.js";
import { drawTimeline } from "./timeline.js";

const POLL_MS = 500;

let state = null; // the last that arrived. It stays on the screen, greyed, while the broker is away.
let timer = null;
let polls = 0;

/** What the parts of the page call: `redraw` after a change of their own, `refresh` after one at the broker. */
const page = { redraw, refresh };

async function refresh() {
  clearTimeout(timer);
  if (document.hidden) return;
  const poll = ++polls;
  const began = performance.now();
  const outcome = await get("api/state", partitionWindow).catch((error) => error);
  if (poll !== polls) return; // a later one has been sent, perhaps for other partitions
  const failure = outcome instanceof Error ? outcome : null;
  if (failure?.code === "UNAUTHORIZED") return askForToken();

  timer = setTimeout(refresh, Math.max(POLL_MS / 5, POLL_MS - (performance.now() - began)));
  if (!failure) state = outcome;
  byId("sign-in").hidden = true;
  document.querySelector("main").hidden = state === null;
  document.body.classList.toggle("lost", failure !== null);
  drawHeader(state, failure);
  if (!failure) {
    redraw();
    refreshInspector(state, page);
  }
}

function redraw() {
  drawTelemetry(state);
  drawPartitions(state, page);
  drawCluster(state, page);
  drawGroups(state);
  drawTimeline(state);
}

function askForToken() {
  state = null;
  drawHeader(null, null);
  document.querySelector("main").hidden = true;
  byId("sign-in").hidden = false;
  byId("token-problem").textContent = token.get() ? "That is not this broker's token." : "";
  byId("token").focus();
}

function startSignIn() {
  byId("sign-in").onsubmit = (event) => {
    event.preventDefault();
    token.set(byId("token").value.trim());
    byId("token").value = "";
    refresh();
  };
}

/** The system's choice, until the button is pressed: a projector often wants the other one. */
function startTheme() {
  const chosen = remembered("localStorage", "theme");
  const systemDark = matchMedia("(prefers-color-scheme: dark)");
  const isDark = () => (chosen.get() ? chosen.get() === "dark" : systemDark.matches);
  const apply = () => {
    document.documentElement.dataset.theme = isDark() ? "dark" : "light";
    byId("theme").textContent = isDark() ? "Light theme" : "Dark theme";
  };
  byId("theme").onclick = () => {
    chosen.set(isDark() ? "light" : "dark");
    apply();
  };
  systemDark.onchange = apply;
  apply();
}

startTheme();
startSignIn();
startFinder(page);
startConsole(page);
document.addEventListener("visibilitychange", refresh);
refresh();
