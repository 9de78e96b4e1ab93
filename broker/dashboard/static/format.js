// Numbers, times and bytes as people read them.

const COUNT = new Intl.NumberFormat("en-US");
const CLOCK = new Intl.DateTimeFormat("en-GB", { timeStyle: "medium" });
const DAY = new Intl.DateTimeFormat("en-GB", { dateStyle: "medium" });
const LIST = new Intl.ListFormat("en-GB");

export const count = (number) => (number === null || number === undefined ? "?" : COUNT.format(number));

export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

/** Three digits at most: 7, 12.5k, 1.2M. */
export function brief(number, units = ["", "k", "M", "G"]) {
  let step = 0;
  for (; number >= 999.5 && step < units.length - 1; step++) number /= 1000;
  return `${Number(number.toFixed(number < 99.95 ? 1 : 0))}${units[step]}`;
}

export const bytes = (number) => brief(number, [" B", " kB", " MB", " GB", " TB"]);

export const milliseconds = (number) => (number < 1 ? `${Number(number.toFixed(2))} ms` : brief(number, [" ms", " s"]));

/** A producer chooses its own timestamps, and may choose one that is no date. */
const isDate = (time) => !Number.isNaN(new Date(time).getTime());

export const clock = (time) => (isDate(time) ? CLOCK.format(time) : String(time));

export const day = (time) => DAY.format(time);

export const dayAndClock = (time) => (isDate(time) ? `${day(time)} ${clock(time)}` : String(time));

/** A length of time, roughly: 12 s, 5 min, 3 h. */
export function duration(ms) {
  const seconds = Math.round(ms / 1000);
  if (seconds < 120) return `${seconds} s`;
  return seconds < 7200 ? `${Math.round(seconds / 60)} min` : `${count(Math.round(seconds / 3600))} h`;
}

/** "node 2", or "nodes 2 and 3". */
export const nodeList = (ids) => `${ids.length === 1 ? "node" : "nodes"} ${LIST.format(ids.map(String))}`;

export const capitalised = (text) => text[0].toUpperCase() + text.slice(1);

/** Characters that would be invisible, or would reorder the text around them, are shown as escapes. */
export function visible(text) {
  const escape = (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`;
  return text.replace(/[\u0000-\u0008\u000b-\u001f\u007f-\u009f\u202a-\u202e\u2066-\u2069]/g, escape);
}

/** Sixteen bytes a line, in pieces. A byte comes twice, in hex and as a letter, and both pieces have its `position`. */
export function hexPieces(hex, firstPosition) {
  const letter = (pair) => (pair >= "20" && pair < "7f" ? String.fromCharCode(parseInt(pair, 16)) : ".");
  return (hex.match(/.{1,32}/g) ?? []).flatMap((line, row) => {
    const pairs = line.match(/../g);
    const position = firstPosition + 16 * row;
    return [
      { text: `${row > 0 ? "\n" : ""}${String(position).padStart(8)}  ` },
      ...pairs.map((pair, column) => ({ text: `${pair} `, position: position + column })),
      { text: " ".repeat(3 * (16 - pairs.length) + 1) },
      ...pairs.map((pair, column) => ({ text: letter(pair), position: position + column })),
    ];
  });
}
