// A run's DAG. It is laid out when its shape changes; otherwise only the boxes that changed are drawn again.

import { fill, set, svg } from "../kit/dom.js";
import { took, words } from "../kit/format.js";
import { MARKS } from "../kit/parts.js";
import { BOX, layOut } from "./layout.js";
import { roleOf } from "./slots.js";
import { viewport } from "./viewport.js";

/** Up to this many, the chosen node's edges lead into a folded layer. */
const MAX_EXACT_EDGES = 24;

/** @type {Record<string, Point | undefined>} */
const DIRECTIONS = {
  ArrowUp: { x: 0, y: -1 },
  ArrowDown: { x: 0, y: 1 },
  ArrowLeft: { x: -1, y: 0 },
  ArrowRight: { x: 1, y: 0 },
};

/** @param {(name: string) => void} select */
export function graph(select) {
  const [edges, chosenEdges, layer] = [svg("path", "edges"), svg("path", "edges chosen"), svg("g")];
  const frames = svg("g", "fold");
  const view = viewport(svg("svg", { role: "none" }, frames, edges, chosenEdges, layer));
  let [shape, chosen, layout] = ["", "", layOut([])];
  /** @type {Map<string, {box: SVGGElement, look: string}>} */
  let boxes = new Map();

  /** @param {KeyboardEvent} event */
  const keydown = (event) => {
    const direction = DIRECTIONS[event.key];
    if (!direction || event.altKey) return;
    event.preventDefault();
    const next = nearest(layout.places, chosen, direction);
    if (next) select(next);
  };
  set(view.frame, { tabindex: 0, role: "listbox", "aria-label": "Graph", keydown });

  /** @param {[string, string[]][]} needs */
  const rebuild = (needs) => {
    layout = layOut(needs);
    boxes = new Map();
    for (const [name, { x, y }] of layout.places) {
      const transform = `translate(${x - BOX.width / 2} ${y})`;
      const box = svg("g", { id: `box${boxes.size}`, role: "option", transform, click: () => select(name) });
      boxes.set(name, { box, look: "" });
    }
    fill(
      layer,
      [...boxes.values()].map(({ box }) => box),
    );
    fill(
      frames,
      layout.folds.map((fold) => svg("rect", { ...fold, x: fold.x - fold.width / 2, rx: 14 })),
    );
    set(edges, { d: bundled(layout.edges) });
    view.resize(layout);
  };

  return {
    element: view.element,
    /** @param {Map<string, Slot>} slots @param {string} selected @param {(slot: Slot) => boolean} matches */
    update(slots, selected, matches) {
      const drawn = [...slots.values()].filter((slot) => slot.needs);
      /** @type {[string, string[]][]} */
      const needs = drawn.map(({ name, needs = [] }) => [name, needs]);
      const before = { shape, chosen };
      shape = JSON.stringify(needs);
      if (shape !== before.shape) rebuild(needs);
      chosen = boxes.has(selected) ? selected : selected.replace(/\[\d+\]$/, "");
      for (const slot of drawn) {
        const entry = boxes.get(slot.name);
        const [isChosen, isDim] = [slot.name === chosen, !matches(slot)];
        const look = [slot.node.status, slot.node.ended_at, roleOf(slot), isChosen, isDim].join();
        if (!entry || entry.look === look) continue;
        entry.look = look;
        paint(entry.box, slot, isChosen, isDim);
      }
      if (chosen === before.chosen && shape === before.shape) return;
      const touching = layout.edges.filter(({ from, to }) => from === chosen || to === chosen);
      const isFew = touching.length <= MAX_EXACT_EDGES;
      set(chosenEdges, {
        d: isFew ? touching.map(({ through }) => curve(through)).join("") : bundled(touching),
      });
      const box = boxes.get(chosen)?.box;
      set(view.frame, { "aria-activedescendant": box?.id });
      if (box && chosen !== before.chosen) view.reveal(box);
    },
  };
}

/** @param {SVGGElement} box @param {Slot} slot @param {boolean} isChosen @param {boolean} isDim */
function paint(box, slot, isChosen, isDim) {
  const { name, node } = slot;
  const time = node.ended_at ? took(node) : "";
  /** @param {string} text @param {number} most */
  const cut = (text, most) => (text.length > most ? `${text.slice(0, most - 1)}…` : text);
  set(box, {
    class: `box ${node.status}${isDim ? " dim" : ""}`,
    "aria-label": `${name}, ${words(node.status)}`,
    "aria-selected": String(isChosen),
  });
  fill(
    box,
    svg("title", {}, `${name}\n${roleOf(slot)}`),
    svg("rect", { ...BOX, rx: 8 }),
    svg("text", { class: "mark", x: 16, y: 20 }, MARKS[node.status]),
    svg("text", { class: "name", x: 29, y: 20 }, cut(name, 18)),
    svg("text", { class: "note", x: 11, y: 37 }, cut(roleOf(slot), 28 - time.length)),
    svg("text", { class: "note", x: BOX.width - 9, y: 37, "text-anchor": "end" }, time),
  );
}

/** Edges end at a folded layer's frame, where a thousand become one. @param {{through: import("./layout.js").Place[]}[]} edges */
function bundled(edges) {
  return [...new Set(edges.map(({ through }) => curve(through.map((place) => place.fold ?? place))))].join(
    "",
  );
}

/** @param {import("./layout.js").Shape[]} through */
function curve(through) {
  const parts = through.slice(1).map((to, at) => {
    const from = through[at];
    const middle = (from.y + from.height + to.y) / 2;
    return `V${from.y + from.height}C${from.x} ${middle} ${to.x} ${middle} ${to.x} ${to.y}`;
  });
  return `M${through[0].x} ${through[0].y + through[0].height}${parts.join("")}`;
}

/** The nearest box that way, or the first if none is chosen. @param {Map<string, Point>} places @param {string} name @param {Point} direction */
function nearest(places, name, direction) {
  const from = places.get(name);
  if (!from) return places.keys().next().value;
  let best = { name: "", distance: Number.POSITIVE_INFINITY };
  for (const [name, to] of places) {
    const [across, down] = [to.x - from.x, to.y - from.y];
    // The nearest layer wins, however far to the side its box is.
    const distance = Math.abs(down) * 1e6 + Math.abs(across);
    if (across * direction.x + down * direction.y > 0 && distance < best.distance) best = { name, distance };
  }
  return best.name;
}
