// Where a partition's offsets lie across the page.
//
// Room is shared out by the number of offsets, except that every segment gets enough for its label. So a segment that
// has only just been rolled can be seen and chosen. All the lanes use the one scale, and so stay in line.

import { bytes, count, plural } from "./format.js";

const FEWEST_CELLS = 16; // the scale doubles from here, so that a short log is seen to grow
const MOST_CELLS = 64; // beyond this, single records are too thin to draw
const MOST_FOR_LABELS = 0.85; // of the track; the oldest segments are drawn as one until the labels fit in that

/** In rem, as `trackWidth` is. */
const labelWidth = (label) => 0.8 + 0.52 * label.length;

/** `at` places a point, `between` a range of offsets, and `stretchAt` one of the `stretches`. Each gives a style. */
export function scaleOf(one, trackWidth) {
  const known = [one, ...one.replicas].filter((log) => log.log_end !== null);
  const first = known.length ? Math.min(...known.map((log) => log.log_start)) : 0;
  const length = Math.max(first, ...known.map((log) => log.log_end)) - first;
  let span = FEWEST_CELLS;
  while (span < length && span < MOST_CELLS) span *= 2;
  span = Math.max(span, length);

  const stretches = stretchesOf(one, trackWidth);
  const pieces = layOut([
    { from: first, to: stretches[0]?.from ?? first, least: 0 },
    ...stretches.map(({ from, to, label }) => ({ from, to, least: (100 * labelWidth(label)) / (trackWidth || 100) })),
    { from: stretches.at(-1)?.to ?? first, to: first + span, least: 0 },
  ]);

  const percent = (offset) => {
    const piece = pieces.find(({ from, to, width }) => offset < to || (offset === from && width > 0));
    if (!piece) return 100;
    return piece.left + (piece.width * Math.max(0, offset - piece.from)) / (piece.to - piece.from || 1);
  };
  const box = (left, width) => `left:${left.toFixed(2)}%;width:${width.toFixed(2)}%`;
  return {
    stretches,
    hasCells: span <= MOST_CELLS,
    at: (offset) => `left:${percent(offset).toFixed(2)}%`,
    between: (from, to) => box(percent(from), percent(to) - percent(from)),
    stretchAt(from) {
      const { left, width } = pieces.find((piece) => piece.from === from && piece.least > 0);
      return box(left, width);
    },
  };
}

/** The newest segments one by one, and before them one stretch for all that are older. */
function stretchesOf(one, trackWidth) {
  const newest = one.segments.map((segment, position) => ({
    from: segment.base_offset,
    to: one.segments[position + 1]?.base_offset ?? Math.max(segment.base_offset, one.log_end),
    label: count(segment.base_offset),
    about: `Segment ${String(segment.base_offset).padStart(10, "0")}.log, ${bytes(segment.size)}`,
  }));
  while (true) {
    const older = one.segment_count - newest.length;
    const label = `${count(older)} older`;
    const folded = { from: one.log_start, to: newest[0]?.from, label, about: plural(older, "older segment") };
    const stretches = older > 0 ? [folded, ...newest] : newest;
    const needed = sum(stretches.map((stretch) => labelWidth(stretch.label)));
    if (needed <= MOST_FOR_LABELS * trackWidth || newest.length <= 1) return stretches;
    newest.shift();
  }
}

/** Give each piece its `left` and `width`, in percent. Widening one narrows the rest, which may then need it too. */
function layOut(pieces) {
  const widened = new Set();
  let perOffset, narrow;
  do {
    const rest = pieces.filter((piece) => !widened.has(piece));
    const room = Math.max(0, 100 - sum([...widened].map((piece) => piece.least)));
    perOffset = room / (sum(rest.map(({ from, to }) => to - from)) || 1);
    narrow = rest.filter(({ from, to, least }) => (to - from) * perOffset < least);
    narrow.forEach((piece) => widened.add(piece));
  } while (narrow.length > 0);

  let left = 0;
  return pieces.map((piece) => {
    const width = widened.has(piece) ? piece.least : (piece.to - piece.from) * perOffset;
    left += width;
    return { ...piece, left: left - width, width };
  });
}

const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);
