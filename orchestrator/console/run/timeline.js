// A bar for each node and item, in the order in which they began. Only the rows in sight exist.

import { fill, h, set, sync } from "../kit/dom.js";
import { duration, took, words } from "../kit/format.js";
import { MARKS } from "../kit/parts.js";
import { roleOf, startOf } from "./slots.js";
import { timeScale } from "./time-scale.js";

const ROW_HEIGHT = 24;
const SPARE_ROWS = 8;

/** @type {Record<string, number | undefined>} */
const MOVES = { ArrowUp: -1, ArrowDown: 1, PageUp: -10, PageDown: 10, Home: -Infinity, End: Infinity };

/** @param {(name: string) => void} select */
export function timeline(select) {
  /** @type {Slot[]} */
  let listed = [];
  /** @type {ReturnType<typeof timeScale> | undefined} */
  let scale;
  let chosen = "";
  const [heading, axis, rows] = [h("h3"), h("div", "axis"), h("div", { class: "rows", role: "none" })];

  /** @param {{slot: Slot, at: number}} row */
  const drawRow = ({ slot, at }) => {
    const { name, node } = slot;
    return h(
      "div",
      {
        id: `row${at}`,
        class: `lane ${node.status}`,
        role: "option",
        "aria-label": `${name}, ${words(node.status)}`,
        "aria-selected": String(name === chosen),
        "--top": `${at * ROW_HEIGHT}px`,
        click: () => select(name),
      },
      h("span", "clip", h("span", "mark", MARKS[node.status]), name, h("span", "muted", ` ${roleOf(slot)}`)),
      h("span", "track", node.status !== "pending" && h("span", "bar")),
      h("span", { class: "time", "data-since": !node.ended_at && node.started_at }, took(node)),
    );
  };
  const draw = () => {
    const first = Math.max(0, Math.floor(frame.scrollTop / ROW_HEIGHT) - SPARE_ROWS);
    const last = first + Math.ceil(frame.clientHeight / ROW_HEIGHT) + 2 * SPARE_ROWS;
    const inSight = listed.slice(first, last).map((slot, at) => ({ slot, at: first + at }));
    sync(rows, inSight, drawRow, ({ slot, at }) => [
      at,
      slot.name,
      slot.node.status,
      slot.node.started_at,
      slot.node.ended_at,
      roleOf(slot),
      slot.name === chosen,
    ]);
    for (const [at, row] of [...rows.querySelectorAll("div")].entries()) {
      const { node } = inSight[at].slot;
      set(row, {
        "--from": scale?.shareAt(startOf(node)),
        "--to": node.ended_at ? scale?.shareAt(node.ended_at) : 1,
      });
    }
    set(frame, { "aria-activedescendant": rows.querySelector("[aria-selected=true]")?.id });
  };
  const chosenRow = () => listed.findIndex(({ name }) => name === chosen);
  /** @param {KeyboardEvent} event */
  const keydown = (event) => {
    const by = MOVES[event.key];
    if (!by || !listed.length) return;
    event.preventDefault();
    select(listed[Math.max(0, Math.min(listed.length - 1, chosenRow() + by))].name);
  };
  const frame = h(
    "div",
    { class: "lanes", tabindex: 0, role: "listbox", "aria-label": "Timeline", keydown, scroll: draw },
    rows,
  );
  new ResizeObserver(draw).observe(frame);

  return {
    element: h("div", "timeline", h("div", "ruler", heading, axis), frame),
    first: () => listed[0]?.name,
    /** Stretches the axis to the run's end, or to now. @param {Run} run @param {Map<string, Slot>} slots */
    stretch(run, slots) {
      scale = timeScale(
        run,
        [...slots.values()].map(({ node }) => node),
      );
      fill(heading, "Timeline", scale.isShortened && " · waits shortened");
      fill(
        axis,
        [0, 0.25, 0.5, 0.75].map(scale.timeAt).map((time) => h("span", {}, time ? duration(time) : "0")),
      );
      draw();
    },
    /** @param {Slot[]} slots @param {string} selected */
    update(slots, selected) {
      const hasMoved = selected !== chosen;
      [listed, chosen] = [slots.sort((a, b) => startOf(a.node) - startOf(b.node)), selected];
      set(rows, { "--height": `${listed.length * ROW_HEIGHT}px` });
      const top = chosenRow() * ROW_HEIGHT;
      if (hasMoved && top >= 0) {
        frame.scrollTop = Math.max(top + ROW_HEIGHT - frame.clientHeight, Math.min(top, frame.scrollTop));
      }
      draw();
    },
  };
}
