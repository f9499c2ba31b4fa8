// Views describe elements with `h`, and `render` changes only what differs, so focus, selection and
// scrolling survive. A string can only ever become a text node or an attribute's value.

const SVG = "http://www.w3.org/2000/svg";
const described = new WeakMap();

/** `h("a.button.primary", {href}, "Open")`. A child is a description, a text, a Node, or nothing. */
export function h(name, props, ...children) {
  const [tag, ...classes] = name.split(".");
  const all = [...classes, props?.class].filter(Boolean).join(" ");
  return { tag: tag || "div", props: { ...props, class: all || null }, children };
}

export function render(parent, ...children) {
  const wanted = children.flat(Infinity).filter((child) => child || child === 0);
  const spare = Map.groupBy(parent.childNodes, (node) => kindOf(described.get(node) ?? node));
  const nodes = wanted.map((child) => update(spare.get(kindOf(child))?.shift(), child, parent));
  for (const left of spare.values()) left.forEach((node) => node.remove());
  let next = parent.firstChild;
  for (const node of nodes) {
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
}

function kindOf(child) {
  if (child instanceof Element) return child;
  return child.tag ? `${child.tag} ${child.props.key ?? child.props.class?.split(" ")[0]}` : "text";
}

function update(node, child, parent) {
  if (child instanceof Element) return child;
  if (!child.tag) {
    node ??= document.createTextNode("");
    if (node.data !== String(child)) node.data = child;
    return node;
  }
  // A view may keep a description, to say that nothing in it has changed.
  if (described.get(node) === child) return node;
  const isSvg = child.tag === "svg" || parent.namespaceURI === SVG;
  node ??= isSvg ? document.createElementNS(SVG, child.tag) : document.createElement(child.tag);
  const before = described.get(node)?.props ?? {};
  described.set(node, child);
  for (const name in { ...before, ...child.props }) {
    if (before[name] !== child.props[name]) set(node, name, child.props[name], before[name]);
  }
  render(node, child.children);
  return node;
}

function set(node, name, value, before) {
  if (name === "key") return;
  if (name === "vars") {
    for (const one in { ...before, ...value }) {
      if (before?.[one] !== value?.[one]) node.style.setProperty(`--${one}`, value?.[one] ?? "");
    }
  } else if (name.startsWith("on") || name === "selected") node[name] = value;
  else if (name === "value") node.value = value ?? "";
  else if (name.startsWith("aria-") && value != null) node.setAttribute(name, value);
  else if (value == null || value === false) node.removeAttribute(name);
  else node.setAttribute(name, value === true ? "" : value);
}
