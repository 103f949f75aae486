// Keeps a page up to date while it is looked at.

import { Refusal } from "./api.js";
import { fill, h, set } from "./dom.js";

const RETRY_DELAY_MS = 3000;
const acts = new EventTarget();

/** Has every page read again now, since the person changed something. */
export const refreshAll = () => acts.dispatchEvent(new Event("act"));

/** @type {(signal: AbortSignal, ms?: number) => Promise<void>} */
export const pause = (signal, ms) =>
  new Promise((done) => {
    if (signal.aborted) return done();
    signal.addEventListener("abort", () => done());
    if (ms !== undefined) setTimeout(done, ms);
  });

/**
 * Calls `read` now, and again after each `rest`. Gives the element that says why it last failed.
 * @param {AbortSignal} leaving
 * @param {() => Promise<void>} read
 * @param {number | ((stop: AbortSignal) => Promise<void>)} rest Milliseconds, or a wait for a change.
 */
export function keepFresh(leaving, read, rest) {
  const trouble = h("div", { class: "notice failed", role: "alert", "aria-busy": "true" });
  /** @param {Child[]} cause */
  const say = (...cause) => set(fill(trouble, cause), { "aria-busy": false });
  (async () => {
    while (!leaving.aborted) {
      const round = new AbortController();
      const [end, { signal }] = [() => round.abort(), round];
      leaving.addEventListener("abort", end, { signal });
      acts.addEventListener("act", end, { signal });
      document.addEventListener("visibilitychange", end, { signal });
      try {
        if (document.hidden) await pause(signal);
        else await read().then(() => say());
        await (typeof rest === "number" ? pause(signal, rest) : rest(signal));
      } catch (error) {
        const isFinal = error instanceof Refusal && error.status < 500;
        if (!signal.aborted) say(causeOf(error), !isFinal && " Trying again…");
        await pause(signal, isFinal ? undefined : RETRY_DELAY_MS);
      }
      end();
    }
  })();
  return trouble;
}

/**
 * Marks what answers a question that the person has since changed. It fades unless the new answer is quick,
 * so that it is never read as that answer.
 * @param {boolean} isStale
 * @param {Element[]} elements
 */
export function setStale(isStale, ...elements) {
  for (const element of elements) element.classList.toggle("stale", isStale);
}

/** @param {unknown} error */
export function causeOf(error) {
  const cause = error instanceof Error ? error.message : String(error);
  return /[.?]$/.test(cause) ? cause : `${cause}.`;
}
