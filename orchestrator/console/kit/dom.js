// Builds elements. Every string becomes a text node, so what models and tools wrote is never markup.

/** These would show a command or an address in another order than it has. */
const REORDERING = /[\u202a-\u202e\u2066-\u2069]/g;

/** In JSON, the escape means the same as the mark. @param {string} text */
export const escapeReordering = (text) =>
  text.replace(REORDERING, (mark) => `\\u${mark.charCodeAt(0).toString(16)}`);

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Attributes | string} attributes A string is the class. A function listens to the event of that name.
 * @param {Child[]} children
 */
export function h(tag, attributes = {}, ...children) {
  return fill(set(document.createElement(tag), attributes), children);
}

/**
 * @template {keyof SVGElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Attributes | string} attributes
 * @param {Child[]} children
 */
export function svg(tag, attributes = {}, ...children) {
  return fill(set(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes), children);
}

/** @type {<E extends HTMLElement | SVGElement>(element: E, attributes: Attributes | string) => E} */
export const set = (element, attributes) => {
  const named = typeof attributes === "string" ? { class: attributes } : attributes;
  for (const [name, value] of Object.entries(named)) {
    if (typeof value === "function") element.addEventListener(name, /** @type {EventListener} */ (value));
    else if (name.startsWith("--")) element.style.setProperty(name, String(value));
    else if (value === false || value == null) element.removeAttribute(name);
    else element.setAttribute(name, value === true ? "" : String(value));
  }
  return element;
};

/** @type {<E extends Element>(element: E, ...children: Child[]) => E} */
export const fill = (element, ...children) => {
  const all = document.createDocumentFragment();
  /** @param {Child} child */
  const add = (child) => {
    if (Array.isArray(child)) child.forEach(add);
    else if (child instanceof Node) all.append(child);
    else if (child) all.append(escapeReordering(String(child)));
  };
  add(children);
  element.replaceChildren(all);
  return element;
};

/** @type {WeakMap<Element, string>} */
const drawnFrom = new WeakMap();

/**
 * Shows one element for each item, and draws only those that changed. So a refresh keeps the focus,
 * a selection and what has been typed.
 * @template T
 * @param {Element} parent
 * @param {T[]} items
 * @param {(item: T) => HTMLElement} draw
 * @param {(item: T) => unknown} essence All that `draw` shows of an item.
 */
export function sync(parent, items, draw, essence = (item) => item) {
  const focused = parent.contains(document.activeElement) ? document.activeElement : null;
  const old = new Map([...parent.children].map((child) => [drawnFrom.get(child), child]));
  const wanted = items.map((item) => {
    const key = JSON.stringify(essence(item));
    const element = old.get(key) ?? draw(item);
    old.delete(key);
    drawnFrom.set(element, key);
    return element;
  });
  const kept = new Set(wanted);
  for (const child of [...parent.children]) if (!kept.has(child)) child.remove();
  let next = parent.firstElementChild;
  for (const element of wanted) {
    if (element === next) next = next.nextElementSibling;
    else parent.insertBefore(element, next);
  }
  if (focused && focused !== document.activeElement) {
    const twin = parent.querySelector(`[href="${CSS.escape(focused.getAttribute("href") ?? "")}"]`);
    const heir = twin ?? parent.closest("[tabindex]");
    if (heir instanceof HTMLElement) heir.focus({ preventScroll: true });
  }
}
