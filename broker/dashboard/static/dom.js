// Each part of the page describes what it should look like with `h`, and `draw` changes only what differs. Elements
// that stay are never replaced, so scroll position, focus and selected text survive an update.
//
// Strings only ever become text nodes. Nothing here, or anywhere in the page, parses HTML.

const SVG_TAGS = new Set(["svg", "path"]);
const drawn = new WeakMap(); // an element -> the description that it now shows

export const byId = (id) => document.getElementById(id);

/** `h("p.note", {title: "x"}, "text")`. Besides attributes there are `key`, `style` and handlers such as `onclick`. */
export function h(selector, properties = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  const names = [...classes, properties.class].filter(Boolean).join(" ");
  return { tag, properties: { ...properties, class: names || null }, children };
}

/** Make `parent`'s children match. Arrays are flattened; null, false and "" are left out. */
export function draw(parent, ...children) {
  const wanted = new Map();
  children.flat(Infinity).forEach((child, position) => {
    if (child === null || child === undefined || child === false || child === "") return;
    const description = child.tag ? child : { tag: "#text", text: String(child), properties: {} };
    const identity = `${description.tag} ${description.properties.key ?? `@${position}`}`;
    wanted.set(identity, { ...description, identity });
  });

  const kept = new Map();
  for (const node of [...parent.childNodes]) {
    const identity = drawn.get(node)?.identity;
    if (wanted.has(identity)) kept.set(identity, node);
    else node.remove(); // first, so that those that stay need not be moved, which would take their focus
  }

  let next = parent.firstChild;
  for (const [identity, description] of wanted) {
    const node = kept.get(identity) ?? create(description.tag);
    update(node, description);
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
}

function create(tag) {
  if (tag === "#text") return document.createTextNode("");
  return SVG_TAGS.has(tag) ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
}

function update(node, description) {
  const before = drawn.get(node)?.properties ?? {};
  drawn.set(node, description);
  if (description.tag === "#text") {
    if (node.data !== description.text) node.data = description.text;
    return;
  }
  for (const name of Object.keys({ ...before, ...description.properties })) {
    const value = description.properties[name];
    if (name === "key" || value === before[name]) continue;
    if (name.startsWith("on")) node[name] = value ?? null;
    else if (name === "style") node.style.cssText = value ?? ""; // the page's policy forbids the attribute
    else if (value === null || value === undefined) node.removeAttribute(name);
    else node.setAttribute(name, value);
  }
  draw(node, description.children);
  // Once somebody has typed or chosen, a field no longer follows its attribute.
  const { value } = description.properties;
  if (value !== before.value && node.matches("input, select")) node.value = value ?? "";
}

/** Unlike `disabled`, `aria-disabled` lets a button keep the keyboard's focus when it has done its last step. */
export function button(label, action, { enabled = true, ...properties } = {}) {
  const state = { "aria-disabled": enabled ? null : "true", onclick: enabled ? action : null };
  return h("button", { type: "button", ...state, ...properties }, label);
}
