// Notices when a refresh puts a button where the person was aiming at something else.

/** Longer than it takes to see that the page has changed, and to hold back a click. */
const REACTION_MS = 800;
const NOTICEABLE_PX = 4;

/** @type {Map<Element, DOMRect>} */
let places = new Map();
/** @type {WeakMap<Element, number>} */
const movedAt = new WeakMap();

/** @param {DOMRect} a @param {DOMRect} b */
const overlap = (a, b) => a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;

/** Watches the buttons that have `data-action`. What the person scrolls or resizes has not moved. @param {HTMLElement} root */
export function watchMoves(root) {
  const measure = () => {
    const before = places;
    const buttons = [...root.querySelectorAll("[data-action]")].filter((button) => button.checkVisibility());
    places = new Map(buttons.map((button) => [button, button.getBoundingClientRect()]));
    return before;
  };
  const compare = () => {
    const before = measure();
    const earlierPlaces = [...before.values()];
    for (const [button, place] of places) {
      const old = before.get(button);
      const hasMoved = old
        ? Math.hypot(place.x - old.x, place.y - old.y) > NOTICEABLE_PX
        : earlierPlaces.some((other) => overlap(other, place));
      if (hasMoved) movedAt.set(button, performance.now());
    }
  };
  new MutationObserver(compare).observe(root, {
    childList: true,
    subtree: true,
    attributeFilter: ["hidden"],
  });
  for (const cause of ["scroll", "resize", "toggle", "pointerup"])
    addEventListener(cause, measure, { capture: true });
}

/** @param {Element} button */
export const hasJustMoved = (button) => performance.now() - (movedAt.get(button) ?? -Infinity) < REACTION_MS;
