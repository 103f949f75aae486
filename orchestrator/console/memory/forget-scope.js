// Forgets a whole scope with its runs, and reports what went.

import { page, remove } from "../kit/api.js";
import { dialog, field } from "../kit/dialog.js";
import { h } from "../kit/dom.js";
import { count } from "../kit/format.js";
import { facts } from "../kit/parts.js";

/** @typedef {{forgotten: number, documents?: number, sessions?: number, erased?: Erased, scopes_kept?: string[]}} Forgotten */

/** @param {string} scope @param {() => void} onErased @returns {Promise<false>} */
export async function forgetScope(scope, onErased) {
  const name = h("input", { required: true, autocomplete: "off", autocapitalize: "off" });
  /** @type {Child} */
  let outcome;
  const act = async () => {
    if (name.value.trim() !== scope) throw new Error("That is not this scope’s name. Nothing was erased");
    outcome = report((await remove(["memory", scope])) ?? { forgotten: 0 });
    onErased();
  };
  const content = [
    h(
      "p",
      {},
      "This erases for good all its items, sessions and permanent documents, and every run that was for it or used its memory. Its open runs are stopped.",
    ),
    h("p", "muted", "Scopes under it stay. The audit log keeps the runs’ calls, without their text."),
    field("Type the scope’s name", name),
  ];
  if (await dialog(`Forget ${scope}?`, content, { label: "Forget the scope", style: "danger", act })) {
    dialog(`What was erased of ${scope}`, outcome);
  }
  return false;
}

/** @param {Forgotten} forgotten */
function report({ forgotten, documents = 0, sessions = 0, erased, scopes_kept = [] }) {
  const counts = facts({
    Items: count(forgotten),
    Documents: count(documents),
    Sessions: count(sessions),
    Runs: [count(erased?.runs ?? 0), erased?.open_runs ? ` (${count(erased.open_runs)} still open)` : ""],
    "Large values": count(erased?.values ?? 0),
    "Audit entries": `${count(erased?.audit_entries ?? 0)} lost their text`,
  });
  const kept = scopes_kept.map((scope) => h("a", { href: page(["memory", scope]) }, scope));
  return [counts, kept.length > 0 && h("p", "row", "These scopes under it stay:", kept)];
}
