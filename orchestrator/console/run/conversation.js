// An agent's conversation: what it was told, and each step with its calls and their results.
// A team's is its messages.

import { page } from "../kit/api.js";
import { h, sync } from "../kit/dom.js";
import { cost, counted, tokens, words } from "../kit/format.js";
import { parse } from "../kit/json.js";
import { elapsed, status, value } from "../kit/parts.js";
import { childOf, messagesOf, roleOf } from "./slots.js";

/** @param {Message} message */
export function plainMessage({ role, name, content, tool_calls }) {
  const speaker = h("h4", {}, role, name && ` · ${name}`);
  return h(
    "div",
    "message",
    speaker,
    content != null && value(content, "prose"),
    tool_calls && value(tool_calls),
  );
}

/** @param {(name: string) => void} select */
export function conversation(select) {
  const list = h("div", "stack");
  const element = h(
    "div",
    { class: "conversation", tabindex: 0, role: "log", "aria-label": "Conversation" },
    list,
  );

  /** @param {{message?: Message, step?: number, node?: NodeView}} turn */
  const draw = ({ message, step, node }) => {
    if (!node) return message ? plainMessage(message) : h("div");
    const spent = tokens(node.usage) > 0 && `${counted(tokens(node.usage), "token")} · ${cost(node.usage)}`;
    const title = h(
      "button",
      { class: "link", "data-row": true, click: () => select(`step${step}`) },
      `Step ${step}`,
    );
    return h(
      "div",
      "message step",
      h(
        "div",
        "row",
        title,
        h("span", "muted grow", node.action?.model),
        h("span", "muted", spent),
        !message && status(node.status),
      ),
      !message && node.error && value(node.error.cause, "value failed"),
      Boolean(message?.content) && value(message?.content, "prose"),
      message?.tool_calls?.map((call, at) => toolCall(call, node.items?.[at])),
    );
  };

  return {
    element,
    /** @param {Run} run */
    update(run) {
      const wasAtEnd =
        list.children.length > 0 && element.scrollHeight - element.scrollTop - element.clientHeight < 40;
      if (run.agent) sync(list, turnsOf(run), draw);
      else sync(list, messagesOf(run), teamMessage);
      if (wasAtEnd) element.scrollTop = element.scrollHeight;
    },
  };
}

/** A step's results are shown with its calls, so their own messages are left out. @param {Run} run */
function turnsOf({ agent, nodes }) {
  const { messages = [], steps = 0 } = agent ?? {};
  // Replies before the first step came with the run's inputs.
  let step = steps - messages.filter(({ role }) => role === "assistant").length;
  const turns = messages.flatMap((message) => {
    if (message.role === "assistant" && ++step > 0) return { message, step, node: nodes[`step${step}`] };
    return message.role === "tool" && step > 0 ? [] : { message };
  });
  const unanswered = nodes[`step${steps + 1}`];
  return unanswered ? [...turns, { step: steps + 1, node: unanswered }] : turns;
}

/** @param {Slot} slot */
function teamMessage(slot) {
  const { action, input, error, status: now } = slot.node;
  const about = h(
    "div",
    "row",
    h("strong", {}, roleOf(slot)),
    h("span", "muted grow", action?.form),
    status(now),
  );
  return h("div", "message step", about, value(input, "prose"), error && value(error.cause, "value failed"));
}

/** @param {ToolCall} call @param {NodeView | undefined} node */
function toolCall(call, node) {
  const child = node && childOf(node);
  // An approver may have corrected what the model asked for.
  const approved = node?.answered_by && node.input != null && JSON.stringify(node.input);
  const args = approved || (call.function?.arguments ?? "{}");
  const summary = h(
    "summary",
    {},
    h("strong", {}, call.function?.name),
    h("code", "muted grow clip", args.slice(0, 200)),
    node && [h("span", "muted", elapsed(node)), status(node.status)],
  );
  return h(
    "details",
    { class: "call", open: Boolean(node?.error || child) },
    summary,
    h("h4", {}, "Arguments"),
    value(parse(args)),
    node?.error && [h("h4", {}, words(node.error.kind)), value(node.error.cause, "value failed")],
    node?.status === "succeeded" && [h("h4", {}, "Result"), value(node.output)],
    child && h("a", { href: page(["runs", child]) }, "Open the child run →"),
  );
}
