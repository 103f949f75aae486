// The side panel: one node in full, or the run's own inputs and output.

import { page } from "../kit/api.js";
import { h } from "../kit/dom.js";
import { cost, count, moment, tokens, words } from "../kit/format.js";
import { closeButton, elapsed, facts, section, status, value } from "../kit/parts.js";
import { plainMessage } from "./conversation.js";
import { asksAPerson, childOf, roleOf } from "./slots.js";

/** @param {Usage} usage */
export const tokensInAndOut = (usage) =>
  tokens(usage) > 0 && `${count(usage.input_tokens)} in · ${count(usage.output_tokens)} out`;

/** @param {Failure | null} error */
const failure = (error) =>
  error && section(`Error · ${words(error.kind)}`, value(error.cause, "value failed"));

/** @param {Run} run @param {Slot} slot @returns {Asking[]} */
export function askingOf({ id, name }, { name: node, node: view }) {
  const { wait, action, input, started_at } = view;
  return wait && asksAPerson(view) ? [{ run: id, name, node, wait, action, input, started_at }] : [];
}

/** @param {Slot} slot @param {() => void} close */
export function nodeDetails(slot, close) {
  const { name, node, written } = slot;
  const child = childOf(node);
  const isChat = node.action?.kind === "model" && Array.isArray(node.input);
  const input = isChat ? /** @type {Message[]} */ (node.input).map(plainMessage) : value(node.input);
  return h(
    "div",
    "stack",
    h("div", "row title", h("h2", "grow", name), status(node.status), closeButton("Close the node", close)),
    facts({
      Does: roleOf(slot),
      Domain: words(node.action?.domain ?? ""),
      Duration: node.started_at !== null && elapsed(node),
      Attempts: node.attempts > 1 && String(node.attempts),
      Tokens: tokensInAndOut(node.usage),
      Cost: tokens(node.usage) > 0 && cost(node.usage),
      Started: node.started_at !== null && moment(node.started_at),
      "Waits for": node.wait && [node.wait.for, node.wait.until ? `, until ${moment(node.wait.until)}` : ""],
      "Answered by": node.answered_by,
      "Child run": child && h("a", { href: page(["runs", child]) }, "Open the child run →"),
    }),
    failure(node.error),
    node.input != null && section("Input", input),
    (node.status === "succeeded" || node.output != null) && section("Output", value(node.output)),
    written && h("details", {}, h("summary", {}, "Definition"), value(written)),
  );
}

/** @param {Run} run @param {Spec} spec */
export function runDetails(run, spec) {
  return h(
    "div",
    "stack",
    h("h2", {}, "This run"),
    failure(run.error),
    spec.work.text && section("Goal", value(spec.work.text, "prose")),
    section("Inputs", value(run.inputs)),
    run.status === "succeeded" && section("Output", value(run.output)),
    facts({
      Id: h("code", {}, run.id),
      Trace: h("code", {}, run.trace_id),
      Budget: spec.budget.tokens !== null && `${count(spec.budget.tokens)} tokens`,
    }),
  );
}
