// Reads a run again whenever it changes. The daemon folds the events, so the page never has to.

import { address, get, send } from "../kit/api.js";
import { keepFresh, pause } from "../kit/live.js";

const MIN_POLL_INTERVAL_MS = 200;
/** An ended run can be retried by someone else. */
const ENDED_POLL_INTERVAL_MS = 5000;

/** @param {string} id @param {AbortSignal} leaving @param {(run: Run, spec: Spec) => void} show */
export function follow(id, leaving, show) {
  /** @type {Spec | undefined} */
  let spec;
  let [seq, effort] = [0, 0];

  const read = async () => {
    const began = performance.now();
    /** @type {[Run, Spec]} */
    const [run, frozen] = await Promise.all([get(["runs", id]), spec ?? get(["runs", id, "spec"])]);
    if (run.seq !== seq && !leaving.aborted) show(run, frozen);
    [spec, seq, effort] = [frozen, run.seq, performance.now() - began];
  };

  /** @param {AbortSignal} signal */
  const nextEvent = async (signal) => {
    // A large run is read less often, so that neither side spends most of its time on it.
    await pause(signal, Math.max(MIN_POLL_INTERVAL_MS, 3 * effort));
    for (;;) {
      const reply = await send(address(["runs", id, "events"], { after: seq }), { signal });
      if (reply.status !== 204) return hasData(reply);
      await pause(signal, ENDED_POLL_INTERVAL_MS);
    }
  };
  return keepFresh(leaving, read, nextEvent);
}

/** Waits for more than a keep-alive, or for the stream's end. @param {Response} reply */
async function hasData(reply) {
  const reader = reply.body?.pipeThrough(new TextDecoderStream()).getReader();
  for (;;) {
    const chunk = await reader?.read().catch(() => undefined);
    if (!chunk || chunk.done || /\w/.test(chunk.value)) return;
  }
}
