// The system's light or dark theme, until the button is pressed: a projector often wants the other one.
//
// The choice is kept in a cookie. Each node's page has another port, and only a cookie is shared between the ports of
// a host. To a node on another host, the choice travels in the link.

import { byId } from "./dom.js";

const COOKIE = "minikafka-theme";
const YEAR_SECONDS = 365 * 24 * 3600;
const systemDark = matchMedia("(prefers-color-scheme: dark)");

let chosenHere = null; // for a browser that refuses cookies

/** "light", "dark", or null if the system decides. */
export const chosenTheme = () => document.cookie.match(`${COOKIE}=(light|dark)`)?.[1] ?? chosenHere;

const isDark = () => (chosenTheme() ? chosenTheme() === "dark" : systemDark.matches);

function choose(theme) {
  chosenHere = theme;
  document.cookie = `${COOKIE}=${theme}; max-age=${YEAR_SECONDS}; samesite=strict`;
}

export function drawTheme() {
  const label = isDark() ? "Light theme" : "Dark theme";
  document.documentElement.dataset.theme = isDark() ? "dark" : "light";
  if (byId("theme").textContent !== label) byId("theme").textContent = label;
}

export function startTheme() {
  const linked = new URLSearchParams(location.search).get("theme");
  if (linked === "light" || linked === "dark") {
    choose(linked);
    history.replaceState(null, "", location.pathname + location.hash); // or a reload would undo a later choice
  }
  byId("theme").onclick = () => {
    choose(isDark() ? "light" : "dark");
    drawTheme();
  };
  systemDark.onchange = drawTheme;
  drawTheme();
}
