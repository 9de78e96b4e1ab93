// Tiles with the newest figure and the last minute. In a tile with two lines, the second is dotted.

import { byId, draw, h } from "./dom.js";
import { brief, bytes, milliseconds } from "./format.js";
import { isCurrent } from "./knowledge.js";

const SPAN_MS = 60000;
const LONGEST_STEP_MS = 5000; // samples further apart are not joined: nobody was looking in between
const [WIDTH, HEIGHT] = [120, 30];

const TILES = [
  { title: "Records/s", show: brief, series: { records_in: "in", records_out: "out" } },
  { title: "Bytes/s", show: bytes, series: { bytes_in: "in", bytes_out: "out" } },
  { title: "Latency", show: milliseconds, series: { latency_p50_ms: "p50", latency_p99_ms: "p99" } },
  { title: "Connections", show: brief, series: { connections: "clients" } },
  { title: "Group lag", show: brief, series: { lag: "records" }, doubt: doubtAboutLag },
];

export function drawTelemetry(state) {
  draw(byId("telemetry"), TILES.map((tile) => drawTile(tile, state)));
}

/** A sum that leaves a node out must not pass for the cluster's. */
function doubtAboutSum({ nodes }) {
  const answering = nodes.filter((node) => node.reachable).length;
  return answering < nodes.length && `${answering} of ${nodes.length} nodes`;
}

function doubtAboutLag(state) {
  if (!isCurrent(state)) return "last known";
  return state.groups.some((group) => !group.lag_complete) && "at least";
}

function drawTile({ title, show, series, doubt = doubtAboutSum }, state) {
  const samples = state.telemetry;
  const names = Object.keys(series);
  const peak = Math.max(0, ...samples.flatMap((sample) => names.map((name) => sample[name] ?? 0)));
  const figures = names.map((name, position) => {
    const value = samples.at(-1)?.[name] ?? null;
    return h("span", { "data-series": name },
      h("b", {}, value === null ? "–" : show(value)), " ",
      h(`small.key.series-${position}`, {}, series[name]));
  });
  const chart = { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, preserveAspectRatio: "none", "aria-hidden": "true" };
  const lines = names.map((name, position) => h(`path.series-${position}`, { d: line(samples, name, peak) }));
  const caveat = doubt(state);
  return h("div.panel.tile", {},
    h("p.heading", {},
      h("b", {}, title),
      h("svg", chart, lines),
      caveat ? h("small.warn", {}, caveat) : h("small", {}, peak > 0 && `peak ${show(peak)}`)),
    h("p.figures", {}, figures));
}

function line(samples, name, peak) {
  let last = null;
  const steps = samples.filter((sample) => sample[name] !== null).map((sample) => {
    const x = WIDTH * (1 - (samples.at(-1).time - sample.time) / SPAN_MS);
    const y = HEIGHT - 2 - ((HEIGHT - 4) * sample[name]) / (peak || 1);
    const joined = last !== null && sample.time - last < LONGEST_STEP_MS;
    last = sample.time;
    return `${joined ? "L" : "M"}${x.toFixed(1)} ${y.toFixed(1)}${joined ? "" : "h0"}`; // "h0" makes a dot
  });
  return steps.join("");
}
