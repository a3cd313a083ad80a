// The one way onto the page. A string only ever becomes a text node, so none can be markup.

const SVG = new Set(["svg", "path"]);
// What a browser would hide, or act on: controls, direction marks, joiners, fillers, odd spaces.
const UNSEEN = /((?:(?![\n\t ])[\p{Cc}\p{Cf}\p{Z}\p{Default_Ignorable_Code_Point}])+)/u;

const drawn = new WeakMap(); // element -> the description that it was last drawn from

// A class, so that no recorded data can pass for one.
class Description {
  constructor(tag, props, children) {
    Object.assign(this, { tag, props, children });
  }
}

/** Describes an element: h("a.button", { href }, "Text"). A `key` is its identity in its parent. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const props = children[0]?.constructor === Object ? children.shift() : {};
  props.class = [...classes, props.class].flat().filter(Boolean).join(" ") || null;
  const shown = children.flat(Infinity).filter((child) => child || child === 0);
  return new Description(
    tag,
    props,
    shown.flatMap((it) => (it instanceof Description ? it : visible(it))),
  );
}

function visible(text) {
  const point = (char) => `U+${char.codePointAt(0).toString(16).toUpperCase().padStart(4, "0")}`;
  return String(text)
    .split(UNSEEN)
    .map((part, place) => (place % 2 ? h("mark", [...part].map(point).join(" ")) : part));
}

/** Makes `parent` hold `children`. What is already there stays, with its focus and typed text. */
export function patch(parent, children) {
  const unused = Map.groupBy(parent.childNodes, (node) => identity(drawn.get(node)));
  const nodes = children.map((child) => unused.get(identity(child))?.shift() ?? create(child));
  for (const node of [...unused.values()].flat()) node.remove();
  let next = parent.firstChild;
  nodes.forEach((node, place) => {
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
    update(node, children[place]);
  });
}

function identity(child) {
  return child?.tag ? `${child.tag} ${child.props.key ?? child.props.class?.split(" ")[0]}` : "";
}

function create({ tag }) {
  if (!tag) return document.createTextNode("");
  if (SVG.has(tag)) return document.createElementNS("http://www.w3.org/2000/svg", tag);
  return document.createElement(tag);
}

function update(node, child) {
  if (!child.tag) {
    if (node.textContent !== child) node.textContent = child;
    return;
  }
  const before = drawn.get(node)?.props ?? {};
  drawn.set(node, child);
  for (const name of Object.keys({ ...before, ...child.props })) {
    const value = child.props[name];
    if (name === "key" || value === before[name]) continue;
    if (name.startsWith("on")) node[name] = value ?? null;
    else if (name === "style") Object.assign(node.style, value);
    else if (value == null || value === false) node.removeAttribute(name);
    else node.setAttribute(name, value);
  }
  patch(node, child.children);
}
