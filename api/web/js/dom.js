// Builds and updates elements. Strings only ever become text nodes or attribute values, never markup.

const HANDLERS = ["onclick", "onchange", "oninput", "onsubmit"];

const present = (children) => children.flat(Infinity).filter((child) => child != null && child !== false);
const asNode = (child) => (child instanceof Node ? child : document.createTextNode(child));

/** `h("td.number", {title}, "12")`. The attributes can be left out; null and false are skipped everywhere. */
function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  if (classes.length) element.className = classes.join(" ");
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (value == null || value === false) continue;
    if (HANDLERS.includes(name)) element[name] = value;
    else element.setAttribute(name, value === true ? "" : value);
  }
  for (const child of present(children)) element.append(child);
  return element;
}

/** Gives `parent` these children but keeps the nodes that it can, so that focus, selection and scrolling last. */
function patch(parent, ...children) {
  const wanted = present(children).map(asNode);
  const keyOf = (node) => node.dataset?.key;
  const keys = new Set(wanted.map(keyOf));
  const keyed = new Map();
  for (const old of [...parent.children]) {
    if (keyOf(old) === undefined) continue;
    if (keys.has(keyOf(old))) keyed.set(keyOf(old), old);
    else old.remove();
  }
  let next = parent.firstChild;
  for (const fresh of wanted) {
    const fits = next?.nodeName === fresh.nodeName && keyOf(next) === keyOf(fresh);
    const old = fits ? next : keyed.get(keyOf(fresh));
    keyed.delete(keyOf(fresh));
    if (fits) next = next.nextSibling;
    else parent.insertBefore(old ?? fresh, next);
    if (old) copyInto(old, fresh);
  }
  while (next) {
    const stale = next;
    next = next.nextSibling;
    stale.remove();
  }
}

function copyInto(old, fresh) {
  if (old instanceof Text) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return;
  }
  for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  for (const name of HANDLERS) old[name] = fresh[name];
  patch(old, [...fresh.childNodes]);
}

/** However often the result is called, `work` runs once before the next frame. */
function oncePerFrame(work) {
  let frame;
  return () => {
    frame ??= requestAnimationFrame(() => {
      frame = null;
      work();
    });
  };
}
