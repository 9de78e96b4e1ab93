// Numbers, times and bytes as people read them.

const COUNT = new Intl.NumberFormat("en-US");
const CLOCK = new Intl.DateTimeFormat("en-GB", { timeStyle: "medium" });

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
export const clock = (time) => (Number.isNaN(new Date(time).getTime()) ? String(time) : CLOCK.format(time));

/** Characters that would be invisible, or would reorder the text around them, are shown as escapes. */
export function visible(text) {
  const escape = (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`;
  return text.replace(/[\u0000-\u0008\u000b-\u001f\u007f-\u009f\u202a-\u202e\u2066-\u2069]/g, escape);
}

/** Sixteen bytes a line, each line after its position in the file. */
export function hexDump(hex, firstPosition) {
  const printable = (pair) => (pair >= "20" && pair < "7f" ? String.fromCharCode(parseInt(pair, 16)) : ".");
  const lines = (hex.match(/.{1,32}/g) ?? []).map((line, row) => {
    const pairs = line.match(/../g);
    const position = String(firstPosition + 16 * row).padStart(8);
    return `${position}  ${pairs.join(" ").padEnd(47)}  ${pairs.map(printable).join("")}`;
  });
  return lines.join("\n");
}
