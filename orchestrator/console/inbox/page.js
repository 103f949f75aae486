import { h, sync } from "../kit/dom.js";
import { keepFresh } from "../kit/live.js";
import { empty } from "../kit/parts.js";
import { askCard } from "./ask.js";
import { cardList } from "./cards.js";
import { proposalCard } from "./proposal.js";
import { readInbox } from "./read.js";

const POLL_INTERVAL_MS = 4000;

/** @param {Visit} visit */
export function inboxPage({ signal }) {
  const [cards, note] = [cardList(), h("div")];
  const read = async () => {
    const { approvals, proposals, isCut } = await readInbox(Number.POSITIVE_INFINITY);
    cards.update([...approvals.map((asking) => askCard(asking, true)), ...proposals.map(proposalCard)]);
    sync(note, isCut || !(approvals.length + proposals.length) ? [isCut] : [], () =>
      isCut
        ? empty("There is more", "The rest will show as you answer these.")
        : empty(
            "Nothing waits for you",
            "Approvals, agents’ questions and proposals for memory arrive here.",
          ),
    );
  };
  return h(
    "div",
    "page narrow",
    h("h1", {}, "Inbox"),
    keepFresh(signal, read, POLL_INTERVAL_MS),
    cards.element,
    note,
  );
}
