// What a person has typed into a card and not sent, which follows the card from page to page.

import { h, set } from "../kit/dom.js";

/** @type {Map<string, string>} */
const drafts = new Map();

/** @param {string} key @param {Attributes} attributes */
export function draftBox(key, attributes, initial = "") {
  const box = h("textarea", attributes);
  const keep = () => {
    const isEdited = box.value !== initial;
    set(box, { "data-edited": isEdited });
    if (isEdited) drafts.set(key, box.value);
    else drafts.delete(key);
  };
  box.value = drafts.get(key) ?? initial;
  box.addEventListener("input", keep);
  keep();
  return box;
}

/** @param {string} key */
export const dropDraft = (key) => drafts.delete(key);
