// Tells one card from another: whose run asks, for whom, and what that run was asked to do.

import { get } from "../kit/api.js";
import { fill, h } from "../kit/dom.js";
import { shortId } from "../kit/format.js";
import { facts } from "../kit/parts.js";

const MAX_TASK_CHARACTERS = 500;

/** @param {Asking} asking */
export function origin({ run, caller, scope }) {
  // It has its line from the start, so that nothing moves when it is read.
  const task = h("span", "clip", "…");
  const readTask = async () => {
    /** @type {Spec | undefined} */
    const spec = await get(["runs", run, "spec"]).catch(() => undefined);
    const text = (spec && taskOf(spec).slice(0, MAX_TASK_CHARACTERS)) || "–";
    fill(task, text).title = text;
  };
  const sight = new IntersectionObserver((changes) => {
    if (!changes.some((change) => change.isIntersecting)) return;
    sight.disconnect();
    readTask();
  });
  sight.observe(task);
  const who = facts({ Run: h("code", {}, shortId(run)), "Started by": caller, For: scope }, "facts inline");
  return h("div", "origin", who, facts({ Task: task }, "facts inline"));
}

/** A goal, an agent's prompt or last message, or a flow's inputs. @param {Spec} spec */
function taskOf({ work, inputs }) {
  const asked = inputs?.messages?.findLast?.(({ role }) => role === "user")?.content;
  const task = work.text ?? (work.kind === "agent" ? (inputs?.prompt ?? asked) : inputs);
  if (typeof task === "string") return task;
  return Object.keys(task ?? {}).length ? JSON.stringify(task) : "";
}
