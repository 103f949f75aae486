// An item of long-term memory as a row of a list.

import { h } from "../kit/dom.js";
import { day, moment } from "../kit/format.js";
import { section } from "../kit/parts.js";

const PREVIEW = 400;

/** @param {string} text */
export const preview = (text) =>
  h("span", "prose", text.length > PREVIEW ? `${text.slice(0, PREVIEW)}…` : text);

/** An event has a day and no time. So has what was imported with a date alone. @param {MemoryItem} item */
export const dateOf = ({ kind, at }) =>
  kind === "event" || at.endsWith("T00:00:00Z") ? day(at) : moment(at);

/** @param {MemoryItem} item @param {(id: string) => void} [open] Without this, the row is not a button. */
export function itemRow(item, open) {
  const { id, kind, text, name, role, superseded_by, score } = item;
  const about = h(
    "span",
    "row muted",
    h("span", `tag ${kind}`, kind === "turn" ? "message" : kind),
    h("span", "grow", name ?? role),
    superseded_by && h("span", "tag", "replaced"),
    score !== undefined && h("span", {}, `score ${score.toFixed(2)}`),
    h("span", {}, dateOf(item)),
  );
  if (!open) return h("div", "entry", about, preview(text));
  return h("button", { class: "entry", "data-row": id, click: () => open(id) }, about, preview(text));
}

/** Nothing, if there are no items. @param {string} title @param {MemoryItem[]} items @param {(id: string) => void} [open] */
export const itemList = (title, items, open) =>
  items.length > 0 &&
  section(
    title,
    h(
      "div",
      "card flush entries",
      items.map((item) => itemRow(item, open)),
    ),
  );
