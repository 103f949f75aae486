// An item of long-term memory: where it came from, what it replaced, and how to correct or forget it.

import { post } from "../kit/api.js";
import { dialog, field } from "../kit/dialog.js";
import { h } from "../kit/dom.js";
import { counted } from "../kit/format.js";
import { action, facts, value } from "../kit/parts.js";
import { forget } from "./forget.js";
import { dateOf, itemList } from "./row.js";

/** An event's text starts with its day. */
const LEADING_DAY = /^\d{4}-\d\d-\d\d: /;

/** @param {string} scope @param {MemoryDetail} detail @param {(id: string) => void} open */
export function itemDetails(scope, { item, sources, derived_from, history }, open) {
  const isMessage = item.kind === "turn";
  const forgetAndClose = async () => {
    const outcome = await forget(scope, item);
    if (outcome) open("");
    return outcome;
  };
  return h(
    "div",
    "stack",
    value(item.text, "prose lead"),
    h(
      "div",
      "row",
      !isMessage && !item.superseded_by && action("Correct", "runner", () => correct(scope, item, open)),
      action("Forget", "runner", forgetAndClose),
    ),
    facts({
      Topic: item.topic,
      Session: item.session,
      When: dateOf(item),
      Recalled: counted(item.uses, "time"),
      Id: h("code", {}, item.id),
    }),
    !isMessage && itemList("Sources", sources, open),
    itemList("Derived from", derived_from, open),
    history.length > 1 && itemList("History", history.toReversed(), open),
  );
}

/** @param {string} scope @param {MemoryItem} item @param {(id: string) => void} open */
async function correct(scope, item, open) {
  const [isEvent, oldDay] = [item.kind === "event", item.at.slice(0, 10)];
  const text = h("textarea", { rows: 4, required: true });
  text.value = isEvent ? item.text.replace(LEADING_DAY, "") : item.text;
  const day = h("input", {
    type: "date",
    required: true,
    min: "1000-01-01",
    max: "9999-01-01",
    value: oldDay,
  });
  const act = async () => {
    if (!text.value.trim()) throw new Error("Write what it should say. To remove it, forget it");
    const correction = isEvent
      ? { text: `${day.value}: ${text.value.trim()}`, at: day.value === oldDay ? undefined : day.value }
      : { text: text.value };
    /** @type {MemoryItem} */
    const successor = await post(["memory", scope, "items", item.id, "correct"], correction);
    open(successor.id);
  };
  const content = [
    field("What it should say", text),
    isEvent && field("Day", day),
    h("p", "muted", "The old text stays in its history."),
  ];
  return (
    (await dialog(`Correct this ${item.kind}`, content, { label: "Save", style: "primary", act })) &&
    "Corrected"
  );
}
