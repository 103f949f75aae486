// One run, live: its graph or conversation, its timeline, and the chosen node.

import { askCard, keyOf } from "../inbox/ask.js";
import { cardList } from "../inbox/cards.js";
import { page } from "../kit/api.js";
import { h, set, sync } from "../kit/dom.js";
import { count, words } from "../kit/format.js";
import { choices, MARKS, status } from "../kit/parts.js";
import { conversation } from "./conversation.js";
import { askingOf, nodeDetails, runDetails } from "./details.js";
import { follow } from "./follow.js";
import { graph } from "./graph.js";
import { title, totals } from "./heading.js";
import { messagesOf, roleOf, slotsOf } from "./slots.js";
import { timeline } from "./timeline.js";

/** The inbox has the rest. */
const MAX_QUESTIONS = 20;

/** @param {Visit} visit */
export function runPage({ path: [, id], query, signal }) {
  /** @type {{run: Run, spec: Spec, slots: Map<string, Slot>} | undefined} */
  let known;
  let [selected, onlyStatus, tab] = [query.get("node") ?? "", "", "conversation"];
  /** @type {Set<string>} */
  const shownKeys = new Set();

  /** @param {string} name */
  const select = (name) => {
    selected = name;
    history.replaceState(null, "", page(["runs", id], { node: name }));
    draw();
    side.scrollTop = 0;
  };
  const [dag, lanes, talk] = [graph(select), timeline(select), conversation(select)];
  const [heading, figures, tally, asks, details] = [
    h("div"),
    h("div"),
    h("div", "row tally"),
    cardList(),
    h("div", "details"),
  ];
  const side = h(
    "aside",
    { class: "card side stack", tabindex: -1, "aria-label": "Details" },
    asks.element,
    details,
  );
  const finder = h("input", {
    type: "search",
    placeholder: "Find a node",
    "aria-label": "Find a node",
    input: () => draw(),
  });
  finder.addEventListener("keydown", ({ key }) => key === "Enter" && select(lanes.first() ?? ""));
  const tabs = choices(
    "View",
    [
      ["conversation", "Conversation"],
      ["graph", "Graph"],
    ],
    tab,
    (chosen) => {
      tab = chosen;
      draw();
    },
  );
  const tools = h("div", "row tools", tabs, tally, finder);
  const stage = h("div", "card flush stage", tools, dag.element, talk.element, lanes.element);
  const body = h("div", { class: "split", hidden: true }, stage, side);

  /** Each status has a lasting button, which narrows the graph and the timeline to it. */
  const filters = Object.keys(MARKS).map((name) => {
    const click = () => {
      onlyStatus = onlyStatus === name ? "" : name;
      draw();
    };
    return { name, button: tally.appendChild(h("button", { class: "bare", click })) };
  });

  function draw() {
    if (!known) return;
    const { run, spec, slots } = known;
    const [all, text] = [[...slots.values()], finder.value.trim().toLowerCase()];
    /** @param {Slot} slot */
    const matches = ({ name, node }) =>
      name.toLowerCase().includes(text) && (!onlyStatus || node.status === onlyStatus);
    const hasTalk = Boolean(run.agent) || messagesOf(run).length > 0;
    const isTalk = hasTalk && tab === "conversation";
    [body.hidden, tabs.hidden, talk.element.hidden, dag.element.hidden] = [false, !hasTalk, !isTalk, isTalk];

    sync(heading, [run], title, () => [run.status, run.error?.kind]);
    sync(figures, [[run.usage, run.ended_at, run.exported_by, run.agent?.state]], () => totals(run, spec));
    for (const { name, button } of filters) {
      const number = all.filter(({ node }) => node.status === name).length;
      set(button, { hidden: !number && name !== onlyStatus, "aria-pressed": String(name === onlyStatus) });
      sync(button, [number], () => status(name, `${count(number)} ${words(name)}`));
    }
    if (isTalk) talk.update(run);
    else dag.update(slots, selected, matches);
    lanes.update(all.filter(matches), selected);

    const slot = slots.get(selected);
    side.classList.toggle("chosen", Boolean(slot));
    const asking = all.flatMap((each) => askingOf(run, each));
    const wanted = slot ? askingOf(run, slot) : asking.slice(0, MAX_QUESTIONS);
    const wantedKeys = new Set(wanted.map(keyOf));
    // A card that has been shown stays in the list while it waits, with what was typed into it.
    for (const key of wantedKeys) shownKeys.add(key);
    const cards = asking.filter((each) => shownKeys.has(keyOf(each))).map((each) => askCard(each));
    asks.update(cards, (key) => wantedKeys.has(key));

    const panel = () => (slot ? nodeDetails(slot, () => select("")) : runDetails(run, spec));
    const essence = slot
      ? [slot.name, { ...slot.node, items: roleOf(slot) }]
      : [run.status, run.ended_at, run.error];
    sync(details, [essence], panel);
  }

  const trouble = follow(id, signal, (run, spec) => {
    known = { run, spec, slots: slotsOf(run, spec) };
    document.title = `${run.name} · ${run.status} · Orkas`;
    lanes.stretch(run, known.slots);
    draw();
  });
  const clock = setInterval(() => known && !known.run.ended_at && lanes.stretch(known.run, known.slots), 500);
  signal.addEventListener("abort", () => clearInterval(clock));
  stage.addEventListener("keydown", ({ key }) => key === "Escape" && select(""));
  return h("div", "page run", heading, figures, trouble, body);
}
