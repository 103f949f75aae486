// Forgets an item, after showing all that will go and what will stay.

import { lookUp, nullIfMissing, post } from "../kit/api.js";
import { dialog } from "../kit/dialog.js";
import { fill, h } from "../kit/dom.js";
import { counted } from "../kit/format.js";
import { itemList } from "./row.js";

/** @typedef {{erased: MemoryItem[], kept: MemoryItem[]}} Preview */

/** @param {string} scope @param {MemoryItem} item @returns {Promise<string | false>} What to say, or false if the person backed out. */
export async function forget(scope, { id, kind, sources }) {
  const route = ["memory", scope, "forget"];
  const withSources = h("input", { type: "checkbox" });
  /** @param {boolean} sources @returns {Promise<Preview>} */
  const readPreview = (sources) => lookUp([...route, "preview"], { ids: [id], sources });
  const previews = await Promise.all([false, true].map(readPreview));
  const chosen = () => previews[Number(withSources.checked)];

  const lists = h("div", {
    class: "stack consequences",
    tabindex: 0,
    role: "group",
    "aria-label": "What goes and what stays",
  });
  const tally = h("p", { role: "status" });
  const draw = () => {
    const { erased, kept } = chosen();
    const stays =
      kept.length > 0 && ` ${counted(kept.length, "related item")} will stay, and may say the same.`;
    fill(tally, `${counted(erased.length, "item")} will be erased for good.`, stays);
    fill(lists, itemList("Will be erased", erased), itemList("Will stay", kept));
  };
  withSources.addEventListener("change", draw);
  draw();

  let outcome = "";
  const act = async () => {
    const listed = new Set(chosen().erased.map((item) => item.id));
    const now = await readPreview(withSources.checked).catch(nullIfMissing);
    if (!now) {
      outcome = "It had been erased already";
      return;
    }
    previews[Number(withSources.checked)] = now;
    if (now.erased.some((item) => !listed.has(item.id))) {
      draw();
      throw new Error("More has been made of it since this list was drawn. Nothing was erased; look again");
    }
    /** @type {{forgotten: number}} */
    const { forgotten } = await post(route, { ids: [id], sources: withSources.checked });
    const stayed = now.kept.length
      ? `, and kept ${counted(now.kept.length, "related item")} that may say the same`
      : "";
    outcome = `Erased ${counted(forgotten, "item")}${stayed}`;
  };
  const content = [
    kind !== "turn" &&
      sources.length > 0 &&
      h("label", "row", withSources, `Also erase its ${counted(sources.length, "source message")}`),
    tally,
    lists,
    h("p", "muted", "A run that said or recalled it keeps its own copy, until that run is deleted."),
  ];
  return (await dialog("Forget this?", content, { label: "Forget", style: "danger", act })) && outcome;
}
