// One scope's memory: listed or searched, with the chosen item beside it.

import { get, lookUp, page, session } from "../kit/api.js";
import { h, sync } from "../kit/dom.js";
import { counted } from "../kit/format.js";
import { keepFresh, pause, refreshAll, setStale } from "../kit/live.js";
import { action, choices, closeButton, empty } from "../kit/parts.js";
import { documentDetails, documentRow, readDocuments } from "./documents.js";
import { forgetScope } from "./forget-scope.js";
import { itemDetails } from "./item.js";
import { itemRow } from "./row.js";

const PAGE = 50;

/** @type {[string, string][]} */
const KINDS = [
  ["", "All"],
  ["fact", "Facts"],
  ["event", "Events"],
  ["summary", "Summaries"],
  ["turn", "Messages"],
  ["permanent", "Permanent"],
];

/** @param {Visit} visit */
export function memoryPage({ path: [, scope], query, signal }) {
  if (!scope) return scopesPage(query, signal);
  let wanted = Object.fromEntries(["q", "kind", "after", "item"].map((key) => [key, query.get(key) ?? ""]));
  /** @param {Record<string, string>} change */
  const want = (change) => {
    // A dialog may finish after the person has gone to another page.
    if (signal.aborted) return;
    wanted = { ...wanted, ...change };
    if ("after" in change) setStale(true, list, foot);
    if ("item" in change) setStale(true, side);
    pane.classList.toggle("chosen", Boolean(wanted.item));
    history.replaceState(null, "", page(["memory", scope], wanted));
    refreshAll();
  };
  /** @param {string} item */
  const open = (item) => want({ item });
  const [list, foot, side] = [h("div", "entries"), h("div"), h("div")];
  const closer = h(
    "div",
    "row title",
    h("h2", "grow", "Details"),
    closeButton("Close the details", () => open("")),
  );
  const pane = h("aside", { class: "card side", tabindex: -1, "aria-label": "Details" }, closer, side);
  pane.classList.toggle("chosen", Boolean(wanted.item));

  const readList = async () => {
    const asked = wanted;
    const { q, kind, after } = asked;
    let [size, next] = [0, ""];
    if (kind === "permanent") {
      const documents = await readDocuments(scope, q);
      sync(list, documents, (version) => documentRow(version, open));
      size = documents.length;
    } else {
      /** @type {{results?: MemoryItem[], items?: MemoryItem[], next?: string}} */
      const found = await (q
        ? lookUp(["memory", scope, "search"], { query: q, k: PAGE, kinds: kind ? [kind] : [] })
        : get(["memory", scope, "items"], { kind, after, limit: PAGE }));
      const items = found.results ?? found.items ?? [];
      sync(list, items, (item) => itemRow(item, open));
      [size, next] = [items.length, found.next ?? ""];
    }
    /** @param {string} text @param {string} after */
    const turn = (text, after) => h("button", { click: () => want({ after }) }, text);
    const pager = h("div", "row end pager", after && turn("← Newest", ""), next && turn("Older →", next));
    sync(foot, [[size, q, after, next]], () =>
      size ? pager : empty(q ? "Nothing was found" : "Nothing is here"),
    );
    if (asked === wanted) setStale(false, list, foot);
  };
  const readChosen = async () => {
    const asked = wanted;
    const { item, kind } = asked;
    for (const row of list.children) row.ariaCurrent = String(row.getAttribute("data-row") === item);
    if (!item) {
      sync(side, [item], () => empty("Choose a memory", "Its sources and its history show here."));
    } else if (kind === "permanent") {
      /** @type {{versions: Version[]}} */
      const { versions } = await get(["memory", scope, "documents", item]);
      sync(side, [versions], () => documentDetails(item, versions));
    } else {
      /** @type {MemoryDetail} */
      const detail = await get(["memory", scope, "items", item]);
      sync(side, [detail], () => itemDetails(scope, detail, open));
    }
    if (asked === wanted) setStale(false, side);
  };

  const search = h("input", {
    type: "search",
    value: wanted.q,
    placeholder: "Search this scope",
    "aria-label": "Search",
  });
  /** @param {Event} event */
  const submit = (event) => {
    event.preventDefault();
    want({ q: search.value.trim(), after: "" });
  };
  const kinds = choices("Kind", KINDS, wanted.kind, (kind) => want({ kind, after: "", item: "" }));
  return h(
    "div",
    "page memory",
    h(
      "div",
      "row",
      h("a", { class: "crumb", href: page(["memory"]) }, "Memory"),
      h("h1", "grow", scope),
      h("a", { href: page(["runs"], { scope }) }, "Its runs"),
      action("Forget the scope", "admin", () => forgetScope(scope, () => want({ after: "", item: "" }))),
    ),
    h("form", { class: "row", submit }, search, h("button", {}, "Search"), h("span", "grow"), kinds),
    keepFresh(signal, () => readList().then(readChosen), pause),
    h("div", "split", h("div", "card flush", list, foot), pane),
  );
}

/** @param {URLSearchParams} query @param {AbortSignal} signal */
function scopesPage(query, signal) {
  const [list, foot] = [h("div", "entries"), h("div")];
  const read = async () => {
    const granted = session.caller.scopes?.map((scope) => ({ scope }));
    /** @type {{scopes: {scope: string, items?: number}[], next?: string}} */
    const { scopes, next } = granted
      ? { scopes: granted }
      : await get(["memory"], { after: query.get("after") });
    sync(list, scopes, scopeRow);
    sync(foot, [[scopes.length, next]], () =>
      scopes.length
        ? h("div", "row end pager", next && h("a", { href: page(["memory"], { after: next }) }, "More →"))
        : empty("Nothing is remembered yet", "A scope shows here once it has a conversation."),
    );
  };
  const name = h("input", {
    type: "search",
    required: true,
    placeholder: "A scope, such as acme:ann",
    "aria-label": "Scope",
  });
  /** @param {Event} event */
  const submit = (event) => {
    event.preventDefault();
    location.hash = page(["memory", name.value.trim()]);
  };
  const form = h("form", { class: "row", submit }, name, h("button", {}, "Open"));
  const card = h("div", "card flush", list, foot);
  return h("div", "page narrow", h("h1", {}, "Memory"), form, keepFresh(signal, read, pause), card);
}

/** @param {{scope: string, items?: number}} listed */
function scopeRow({ scope, items }) {
  const size = items !== undefined && h("span", "muted", counted(items, "item"));
  return h("a", { class: "entry row spread", href: page(["memory", scope]), "data-row": true }, scope, size);
}
