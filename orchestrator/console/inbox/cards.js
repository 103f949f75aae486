// A list of cards that wait for an answer, in which no refresh moves a card or loses what was typed.

import { h, set } from "../kit/dom.js";

/** How long a card that someone else answered keeps its place, once the pointer has left the list. */
const PLACE_KEPT_MS = 8000;

/**
 * @typedef {object} Card
 * @property {string} key Differs if the question does.
 * @property {string} name What to call it once it has gone.
 * @property {(answering: Answering) => HTMLElement} draw
 */

/**
 * Wraps the request that answers a card, which then leaves no notice behind.
 * @typedef {<T>(request: () => Promise<T>) => Promise<T>} Answering
 */

export function cardList() {
  const element = h("div", "stack cards");
  /** @type {Map<string, {name: string, element: HTMLElement, isAnsweredHere: boolean}>} */
  const shown = new Map();

  /** @param {Card} card */
  const add = ({ key, name, draw }) => {
    /** @type {Answering} */
    const answering = (request) => {
      entry.isAnsweredHere = true;
      return request().catch((error) => {
        entry.isAnsweredHere = false;
        throw error;
      });
    };
    const entry = { name, element: draw(answering), isAnsweredHere: false };
    shown.set(key, entry);
    element.append(entry.element);
  };

  /** @param {string} name @param {HTMLElement} card */
  const keepPlace = (name, card) => {
    const typed = [...card.querySelectorAll("textarea")].find((box) => box.hasAttribute("data-edited"));
    const notice = h(
      "div",
      { class: "card stack gone", role: "status", "--height": `${card.getBoundingClientRect().height}px` },
      h("p", {}, h("strong", {}, name), " no longer waits. It has been answered, or has ended."),
      typed && [h("p", {}, "What you typed was not sent:"), set(typed, { readonly: true })],
    );
    card.replaceWith(notice);
    if (typed) return;
    const timer = setInterval(() => {
      if (element.matches(":hover")) return;
      notice.remove();
      clearInterval(timer);
    }, PLACE_KEPT_MS);
  };

  return {
    element,
    /** New cards go to the end. @param {Card[]} cards @param {(key: string) => boolean} isVisible */
    update(cards, isVisible = () => true) {
      const hadFocus = element.contains(document.activeElement);
      const keys = new Set(cards.map(({ key }) => key));
      for (const [key, entry] of shown) {
        if (keys.has(key)) continue;
        shown.delete(key);
        if (entry.isAnsweredHere || entry.element.hidden) entry.element.remove();
        else keepPlace(entry.name, entry.element);
      }
      for (const card of cards) if (!shown.has(card.key)) add(card);
      for (const [key, { element: card }] of shown) {
        const isHidden = !isVisible(key) && !card.querySelector("[data-edited]");
        if (card.hidden !== isHidden) card.hidden = isHidden;
      }
      const heir = element.closest("[tabindex]");
      if (hadFocus && !element.contains(document.activeElement) && heir instanceof HTMLElement) {
        heir.focus({ preventScroll: true });
      }
    },
  };
}
