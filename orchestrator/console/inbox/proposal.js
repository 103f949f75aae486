// A proposed change to permanent memory, beside the version that it would replace.

import { get, page, post } from "../kit/api.js";
import { fill, h } from "../kit/dom.js";
import { causeOf } from "../kit/live.js";
import { action, status, value, when } from "../kit/parts.js";
import { rejectButton } from "./ask.js";

/** @param {Proposal} proposal @returns {import("./cards.js").Card} */
export const proposalCard = (proposal) => ({
  key: JSON.stringify(proposal),
  name: `${proposal.scope} › ${proposal.name}`,
  draw: (answering) => draw(proposal, answering),
});

/** @param {Proposal} proposal @param {import("./cards.js").Answering} answering */
function draw({ id, scope, name, kind, at, caller, run, replaces, text }, answering) {
  const route = ["memory", scope, "proposals", id];
  const approve = () => answering(() => post([...route, "approve"])).then(() => `${name} is now in force`);
  const old = h("div");
  const readOld = async () => {
    try {
      /** @type {{versions: Version[]}} */
      const { versions } = await get(["memory", scope, "documents", name], {
        before: Number(replaces) + 1,
        limit: 1,
      });
      fill(old, value(versions[0]?.text ?? "Its text was erased."));
    } catch (error) {
      fill(old, causeOf(error));
    }
  };
  const link = h("a", { href: page(["memory", scope], { kind: "permanent" }) }, `${scope} › ${name}`);
  return h(
    "article",
    { class: "card stack ask", tabindex: -1, "data-row": true },
    h("div", "row", status("waiting", `Proposed ${kind}`), h("strong", "grow", link), when(at)),
    value(text ?? "Its text was erased.", "prose"),
    replaces !== null &&
      h("details", { toggle: readOld }, h("summary", {}, `Replaces version ${replaces}`), old),
    h(
      "div",
      "row",
      action("Approve", "approver", approve, "primary"),
      rejectButton(name, (reason) => answering(() => post([...route, "reject"], { reason }))),
      h("span", "muted", "From ", run ? h("a", { href: page(["runs", run]) }, `a run of ${caller}`) : caller),
    ),
  );
}
