// Builds elements from data, and updates a page in place. Strings only ever become text nodes.

const HANDLERS = /** @type {const} */ (["onclick", "onchange", "onsubmit"]);
/** Characters that would hide or reorder the text around them. */
const UNSEEN = /[^\P{Cc}\n\t]|\p{Bidi_Control}/gu;

/** @param {Child} child @returns {Node[]} */
function nodes(child) {
  if (Array.isArray(child)) return child.flatMap(nodes);
  if (child instanceof Node) return [child];
  if (child === false || child === null || child === undefined || child === "") return [];
  return [new Text(String(child).replace(UNSEEN, (unseen) => `\\u{${unseen.charCodeAt(0).toString(16)}}`))];
}

/**
 * An element such as `h("a.button", { href }, "Open")`. A `key` names a row across updates.
 * @param {string} selector
 * @param {Record<string, string | number | boolean | null | undefined | ((event: any) => unknown)>} [attributes]
 * @param {...Child} children
 */
export function h(selector, attributes = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes.filter(Boolean));
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") Object.assign(element, { [name]: value });
    else if (value !== false && value !== null && value !== undefined)
      set(element, name, value === true ? "" : String(value));
  }
  element.append(...nodes(children));
  return element;
}

/** @param {HTMLElement} element @param {string} name @param {string} value */
function set(element, name, value) {
  // The content security policy forbids the attribute, and allows the property.
  if (name === "style") element.style.cssText = value;
  else element.setAttribute(name === "key" ? "data-key" : name, value);
}

/** @param {Node} node */
const keyOf = (node) => (node instanceof HTMLElement ? node.dataset.key : undefined);

/**
 * Makes `parent` show `content`, keeping the nodes that it can, and with them focus, selection and scrolling.
 * @param {HTMLElement} parent @param {Child} content
 */
export function patch(parent, content) {
  const wanted = nodes(content);
  const keys = new Set(wanted.map(keyOf));
  const keyed = new Map();
  for (const old of [...parent.childNodes].filter(keyOf)) {
    if (keys.has(keyOf(old))) keyed.set(keyOf(old), old);
    else old.remove();
  }
  let next = parent.firstChild;
  for (const node of wanted) {
    const old = keyOf(node) ? keyed.get(keyOf(node)) : next && !keyOf(next) && next;
    const kept = old && old.nodeName === node.nodeName ? update(old, node) : node;
    if (kept === next) next = kept.nextSibling;
    else parent.insertBefore(kept, next);
  }
  while (next) {
    const surplus = next;
    next = next.nextSibling;
    surplus.remove();
  }
}

/** @param {ChildNode} old @param {Node} fresh */
function update(old, fresh) {
  if (!(old instanceof HTMLElement && fresh instanceof HTMLElement)) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return old;
  }
  for (const name of old.getAttributeNames()) {
    // Whether a <details> is open is the reader's choice.
    if (name !== "open" && !fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (name !== "open" && old.getAttribute(name) !== value) set(old, name, value);
  }
  for (const handler of HANDLERS) Object.assign(old, { [handler]: fresh[handler] });
  const value = "value" in fresh ? fresh.value : undefined;
  patch(old, [...fresh.childNodes]);
  if (old.matches("input, select") && old !== document.activeElement) Object.assign(old, { value });
  return old;
}

/** @param {string} id */
export const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));
