// What the page is showing lives in its address, after the "#", and nowhere else. So Back, Forward, a reload and a
// copied link all work, with no code for any of them.
//
//   filter, skip     which partitions are listed
//   open, replica    whose records are shown, as topic/number, and from which node
//   offset, before   which page of them. With neither, it follows the newest.
//   key              a search, which starts at `offset`
//   record           the offset whose stored bytes are shown

export const NOTHING_CHOSEN = { offset: null, before: null, key: null, record: null };

let onChange = null;

export function startAddress(listener) {
  onChange = listener;
  window.addEventListener("popstate", listener);
}

/** One field as text, or null. People edit addresses, so it may hold anything. */
export const addressed = (name) => new URLSearchParams(location.hash.slice(1)).get(name) || null;

/** Change some fields; null removes one. With `replace`, Back does not stop at the address that is being left. */
export function go(change, { replace = false } = {}) {
  const fields = new URLSearchParams(location.hash.slice(1));
  for (const [name, value] of Object.entries(change)) {
    if (value === null || value === "") fields.delete(name);
    else fields.set(name, value);
  }
  const text = String(fields).replaceAll("%2F", "/");
  const hash = text && `#${text}`;
  if (hash !== location.hash) history[replace ? "replaceState" : "pushState"](null, "", location.pathname + hash);
  onChange();
}
