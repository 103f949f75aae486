// The list of runs. Its filters are in the address, so a view can be shared.

import { get, nullIfMissing, page } from "../kit/api.js";
import { fill, h, sync } from "../kit/dom.js";
import { cost, count, shortId, tokens } from "../kit/format.js";
import { keepFresh, refreshAll, setStale } from "../kit/live.js";
import { action, choices, elapsed, empty, status, when } from "../kit/parts.js";
import { readCatalogue, startRun } from "./start.js";

const POLL_INTERVAL_MS = 2000;
const RUN_ID = /^[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}$/i;
const SHORT_ID = /^[\da-f]{8}$/i;
const STATUSES = ["Running", "Waiting", "Succeeded", "Failed", "Cancelled"];

/** @param {Visit} visit */
export function runsPage({ query, signal }) {
  let filter = Object.fromEntries(
    ["status", "name", "scope", "children", "after"].map((key) => [key, query.get(key) ?? ""]),
  );
  /** @param {Record<string, string>} change */
  const narrow = (change) => {
    filter = { ...filter, after: "", ...change };
    history.replaceState(null, "", page(["runs"], filter));
    setStale(true, rows, foot);
    refreshAll();
  };

  const [rows, foot] = [h("tbody"), h("div")];
  const read = async () => {
    const asked = filter;
    /** @type {RunSummary | null} */
    const named = SHORT_ID.test(asked.name)
      ? await get(["runs", asked.name.toLowerCase()]).catch(nullIfMissing)
      : null;
    /** @type {{runs: RunSummary[], next: string | null}} */
    const { runs, next } = named ? { runs: [named], next: null } : await get(["runs"], asked);
    if (asked !== filter) return;
    setStale(false, rows, foot);
    sync(rows, runs, row);
    sync(foot, [{ next, filter, isEmpty: !runs.length }], footer);
  };

  const names = h("datalist", { id: "names" });
  const suggest = async () => {
    // The list itself says so if the daemon is away.
    const catalogue = await readCatalogue().catch(() => []);
    fill(
      names,
      [...new Set(catalogue.map(({ name }) => name))].map((value) => h("option", { value })),
    );
  };
  const label = "A flow’s or agent’s name, or a run’s id";
  const search = h("input", {
    type: "search",
    list: "names",
    value: filter.name,
    placeholder: label,
    "aria-label": label,
  });
  search.addEventListener("focus", suggest, { once: true });
  search.addEventListener("input", () => {
    const name = search.value.trim();
    if (RUN_ID.test(name)) location.hash = page(["runs", name.toLowerCase()]);
    else narrow({ name });
  });
  const scope = h("input", {
    value: filter.scope,
    placeholder: "Scope",
    "aria-label": "Filter by scope",
    autocapitalize: "off",
  });
  // On the way to `acme:ann` comes `acme:`, which is no scope.
  scope.addEventListener("input", () => narrow({ scope: scope.value.trim().replace(/:$/, "") }));
  const children = h("input", { type: "checkbox", checked: Boolean(filter.children) });
  children.addEventListener("change", () => narrow({ children: children.checked ? "true" : "" }));
  /** @type {[string, string][]} */
  const statuses = STATUSES.map((text) => [text.toLowerCase(), text]);

  const headings = ["Run", "Status", "Started", "Duration", "Tokens", "Cost"].map((text) =>
    h("th", {}, text),
  );
  return h(
    "div",
    "page",
    h(
      "div",
      "row spread",
      h("h1", {}, "Runs"),
      action("New run", "runner", () => startRun(signal), "primary"),
    ),
    h(
      "div",
      "row",
      choices("Status", [["", "All"], ...statuses], filter.status, (status) => narrow({ status })),
      search,
      names,
      scope,
      h("label", "row", children, "Child runs"),
    ),
    keepFresh(signal, read, POLL_INTERVAL_MS),
    h("div", "card flush", h("table", "runs", h("thead", {}, h("tr", {}, headings)), rows), foot),
  );
}

/** @param {RunSummary} run */
function row(run) {
  const link = h("a", { href: page(["runs", run.id]), class: "cover", "data-row": true }, run.name);
  const cells = [
    [
      link,
      h("code", "muted", shortId(run.id)),
      run.scope && h("span", "muted", `for ${run.scope}`),
      run.parent && h("span", "tag", "child"),
    ],
    status(run.status),
    when(run.started_at),
    elapsed(run),
    tokens(run.usage) ? count(tokens(run.usage)) : "–",
    cost(run.usage),
  ];
  return h(
    "tr",
    {},
    cells.map((cell) => h("td", {}, cell)),
  );
}

/** @param {{next: string | null, filter: Record<string, string>, isEmpty: boolean}} listing */
function footer({ next, filter, isEmpty }) {
  if (isEmpty && !filter.after) {
    return filter.status || filter.name || filter.scope
      ? empty("No run matches", "Give a name or a scope in full, and an id in full or as the list shows it.")
      : empty("No runs yet", "Start one here, or with ", h("code", {}, "orkas start FLOW"), ".");
  }
  /** @param {string} text @param {string} after */
  const link = (text, after) => h("a", { href: page(["runs"], { ...filter, after }) }, text);
  return h("div", "row end pager", filter.after && link("← Newest", ""), next && link("Older →", next));
}
