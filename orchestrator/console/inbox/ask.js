// A node's question to a person, with the means to answer it.

import { page, session } from "../kit/api.js";
import { dialog, field } from "../kit/dialog.js";
import { escapeReordering, h } from "../kit/dom.js";
import { moment } from "../kit/format.js";
import { parseTyped } from "../kit/json.js";
import { action, status, value, when } from "../kit/parts.js";
import { answer, resend } from "./answer.js";
import { draftBox, dropDraft } from "./draft.js";
import { origin } from "./origin.js";

/** @typedef {import("./cards.js").Answering} Answering */

const MAX_ARGUMENT_ROWS = 14;
/** Where an agent that keeps failing asks how to go on. */
const ESCALATION = /^help\d+$/;

/** @type {Record<string, {title: string, parts: (asking: Asking, answering: Answering) => {body: Child, buttons: Child}}>} */
const KINDS = {
  approval: { title: "Approval", parts: approvalParts },
  question: { title: "Question", parts: questionParts },
  decision: { title: "Uncertain write", parts: decisionParts },
};

/** @param {Asking} asking */
export const keyOf = ({ run, node, wait }) => JSON.stringify([run, node, wait]);

/** @param {Asking} asking @param {boolean} namesItsRun @returns {import("./cards.js").Card} */
export function askCard(asking, namesItsRun = false) {
  const { run, node, wait, started_at } = asking;
  const name = namesItsRun ? `${asking.name} › ${node}` : node;
  /** @param {Answering} answering */
  const draw = (answering) => {
    const { title, parts } = KINDS[wait.for];
    const { body, buttons } = parts(asking, answering);
    const source = namesItsRun ? h("a", { href: page(["runs", run], { node }) }, name) : name;
    return h(
      "article",
      { class: "card stack ask", tabindex: -1, "data-row": true },
      h(
        "div",
        "row",
        status("waiting", title),
        h("strong", "grow", source),
        started_at !== null && when(started_at),
      ),
      namesItsRun && origin(asking),
      body,
      h(
        "div",
        "row",
        buttons,
        rejectButton(node, (reason) => answering(() => answer(asking, "reject", { reason }))),
        wait.until ? h("span", "muted", `Times out ${moment(wait.until)}`) : null,
      ),
    );
  };
  return { key: keyOf(asking), name, draw };
}

/** @param {string} what @param {(reason: string) => Promise<unknown>} send */
export function rejectButton(what, send) {
  const reject = async () => {
    const reason = h("input");
    const offer = { label: "Reject", style: "danger", act: () => send(reason.value) };
    return (await dialog(`Reject ${what}?`, field("Reason (optional)", reason), offer)) && `Rejected ${what}`;
  };
  return action("Reject", "approver", reject);
}

/** @param {Asking} asking @param {Answering} answering */
function approvalParts(asking, answering) {
  const { node, wait, input } = asking;
  const asked = escapeReordering(JSON.stringify(wait.args, null, 2) ?? "");
  const rows = Math.min(MAX_ARGUMENT_ROWS, asked.split("\n").length);
  const box = draftBox(
    keyOf(asking),
    { class: "value", rows, spellcheck: "false", readonly: !session.may("approver") },
    asked,
  );
  const approve = async () => {
    const data = box.value === asked ? undefined : parseTyped(box.value, "What you wrote");
    // To the daemon, null would approve the call as it was asked.
    if (data === null) throw new Error("The arguments must be an object. Nothing was sent");
    await answering(() => answer(asking, "approve", { data }));
    dropDraft(keyOf(asking));
    return `Approved ${node}${data ? " with your arguments" : ""}`;
  };
  return {
    body: [
      value(wait.question, "prose"),
      input != null && value(input),
      asked && field("Arguments", box, "The call is made with what this box holds, so you can correct it."),
    ],
    buttons: action("Approve", "approver", approve, "primary"),
  };
}

/** @param {Asking} asking @param {Answering} answering */
function questionParts(asking, answering) {
  const box = draftBox(keyOf(asking), { rows: 2, "aria-label": "Your answer", placeholder: "Your answer" });
  const send = async () => {
    if (!box.value.trim()) {
      box.focus();
      throw new Error("Write an answer first. Nothing was sent");
    }
    await answering(() => answer(asking, "approve", { data: box.value }));
    dropDraft(keyOf(asking));
    return `Answered ${asking.node}`;
  };
  const goOn = async () => {
    await answering(() => answer(asking, "approve", {}));
    return "The agent goes on";
  };
  return {
    body: [value(asking.wait.question, "prose"), box],
    buttons: [
      action("Answer", "approver", send, "primary"),
      ESCALATION.test(asking.node) && action("Go on without advice", "approver", goOn),
    ],
  };
}

/** @param {Asking} asking @param {Answering} answering */
function decisionParts(asking, answering) {
  const { node, wait, action: call, input } = asking;
  const wentThrough = async () => {
    const output = h("textarea", { rows: 3 });
    const act = async () => {
      const data = parseTyped(output.value.trim() || "null", "The output");
      await answering(() => answer(asking, "callback", data));
    };
    const content = field("The tool’s output as JSON, if later nodes need it", output);
    const offer = { label: "Go on", style: "primary", act };
    return (await dialog(`Did ${node} go through?`, content, offer)) && `Went on from ${node}`;
  };
  const attempt = wait.attempt ?? 0;
  return {
    body: [
      attempt > 1 && h("p", "notice waiting", `It was tried again, and attempt ${attempt} ended in doubt.`),
      value(wait.cause, "prose"),
      h("p", "muted", `${call?.tool ?? "The tool"} may already have acted. Look before you answer.`),
      input != null && value(input),
    ],
    buttons: [
      action("Send it again", "approver", () => resend(asking, answering)),
      action("It went through", "approver", wentThrough),
    ],
  };
}
