import { get } from "../kit/api.js";

const MAX_SHOWN = 200;

/** What waits for a person, oldest first. @param {number} pages The most pages of runs to look through. */
export async function readInbox(pages) {
  /** @type {{proposals: Proposal[]}} */
  const { proposals } = await get(["memory-proposals"], { limit: MAX_SHOWN });
  /** @type {Asking[]} */
  let approvals = [];
  /** @type {string | null} */
  let after = null;
  for (let read = 0; read < pages && approvals.length < MAX_SHOWN; read++) {
    /** @type {{approvals: Asking[], next: string | null}} */
    const page = await get(["approvals"], { after });
    [approvals, after] = [approvals.concat(page.approvals), page.next];
    if (!after) break;
  }
  // A run that changes its status between two pages is on both.
  approvals = [...new Map(approvals.map((asking) => [`${asking.run} ${asking.node}`, asking])).values()];
  approvals.sort((a, b) => (a.started_at ?? 0) - (b.started_at ?? 0));
  const isCut = Boolean(after) || approvals.length > MAX_SHOWN || proposals.length === MAX_SHOWN;
  return { approvals: approvals.slice(0, MAX_SHOWN), proposals, isCut };
}
