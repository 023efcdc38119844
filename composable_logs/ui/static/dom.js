// Making and updating elements. Strings only ever become text nodes.

const drawnFor = new WeakMap();

const kept = (children) => children.flat(Infinity).filter((child) => child || child === 0);

/** `tag` may have classes, as in "div.card". Of `properties`, those like "aria-label" are attributes. */
export function el(tag, properties = {}, ...children) {
  const [name, ...classes] = tag.split(".");
  const node = document.createElement(name);
  node.classList.add(...classes);
  for (const [key, value] of Object.entries(properties)) {
    if (key.includes("-") || key === "role") node.setAttribute(key, value);
    else node[key] = value;
  }
  node.append(...kept(children));
  return node;
}

/** Give a node these children. Those that stay keep their focus, and their place if they can. */
export function arrange(node, ...children) {
  const focused = document.activeElement;
  const wanted = kept(children).map((child) => (child instanceof Node ? child : new Text(child)));
  const staying = new Set(wanted);
  for (const child of [...node.childNodes]) if (!staying.has(child)) child.remove();
  let next = node.firstChild;
  for (const child of wanted) {
    if (child === next) next = next.nextSibling;
    else node.insertBefore(child, next);
  }
  if (focused !== document.activeElement) focused.focus({ preventScroll: true });
}

/** Build a node's content anew, unless `facts` are what it was built from. */
export function redraw(node, facts, build) {
  const text = JSON.stringify(facts);
  if (drawnFor.get(node) === text) return;
  drawnFor.set(node, text);
  const focused = node.contains(document.activeElement) && document.activeElement.name;
  arrange(node, build());
  if (focused) node.querySelector(`[name="${CSS.escape(focused)}"]`)?.focus();
}

export const button = (text, onclick, properties = {}) =>
  el("button", { type: "button", onclick, ...properties }, text);

/** The node that `make` made for a key before, or a new one. */
export function remembered(nodes, key, make) {
  if (!nodes.has(key)) nodes.set(key, make());
  return nodes.get(key);
}
