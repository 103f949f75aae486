// Sends an answer to a node, and finds out what came of it.

import { get, post, Refusal, session } from "../kit/api.js";
import { pause } from "../kit/live.js";

const RESEND_TIMEOUT_MS = 15_000;

/** @param {Asking} asking */
const routeOf = ({ run, node }) => ["runs", run, "nodes", node];

/** The node as it is now, or nothing if it cannot be read. @param {Asking} asking */
async function readNode({ run, node }) {
  const [, name, item] = /^(.*?)(?:\[(\d+)\])?$/.exec(node) ?? [];
  /** @type {Run | undefined} */
  const view = await get(["runs", run]).catch(() => undefined);
  return item ? view?.nodes[name]?.items?.[item] : view?.nodes[name];
}

/**
 * Fails if the node was answered first by someone else. The daemon takes a repeated approval without a word.
 * @param {Asking} asking
 * @param {"approve" | "reject" | "callback"} verb
 * @param {unknown} body
 */
export async function answer(asking, verb, body) {
  const conflict = await post([...routeOf(asking), verb], body).then(
    () => null,
    (error) => {
      if (error instanceof Refusal && error.status === 409) return error;
      throw error;
    },
  );
  const node = await readNode(asking);
  const isAnothers = node?.answered_by && node.answered_by !== session.caller.name;
  if (node?.answered_by && !node.wait && (conflict || isAnothers)) {
    throw new Error(`${node.answered_by} had already answered ${asking.node}, so this changed nothing`);
  }
  if (conflict) throw conflict;
}

/**
 * Gives what to say if the write went through or is still under way, and fails otherwise.
 * @param {Asking} asking
 * @param {import("./cards.js").Answering} answering
 */
export async function resend(asking, answering) {
  const { node: name, wait } = asking;
  await answering(() => post([...routeOf(asking), "resend"], { attempt: wait.attempt }));
  const timeout = AbortSignal.timeout(RESEND_TIMEOUT_MS);
  for (let rest = 100; !timeout.aborted; rest *= 2) {
    const node = await readNode(asking);
    if (node?.status === "succeeded") return `Sent ${name} again, and it went through`;
    if (node?.wait?.for === "decision") throw new Error(`Sent ${name} again, and it is in doubt again`);
    if (node?.ended_at)
      throw new Error(`Sent ${name} again, and it failed: ${node.error?.cause ?? "it was cancelled"}`);
    await pause(timeout, rest);
  }
  return `Sent ${name} again. Its tool has not answered yet`;
}
