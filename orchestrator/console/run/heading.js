// A run's name, its totals, and what can be done to it.

import { page, post } from "../kit/api.js";
import { dialog } from "../kit/dialog.js";
import { h } from "../kit/dom.js";
import { cost, words } from "../kit/format.js";
import { action, elapsed, facts, status, when } from "../kit/parts.js";
import { tokensInAndOut } from "./details.js";

/** @param {Run} run */
export function title({ id, name, parent, status: now }) {
  const cancel = async () => {
    const warning = h(
      "p",
      {},
      "Its calls in flight and its child runs stop too. What its tools have done stays done.",
    );
    const act = () => post(["runs", id, "cancel"]);
    return (
      (await dialog(`Cancel ${name}?`, warning, { label: "Cancel the run", style: "danger", act })) &&
      "Cancelled"
    );
  };
  const retry = () =>
    post(["runs", id, "retry"]).then(() => "Going on from what failed. Finished nodes are kept.");
  return h(
    "div",
    "row",
    h(
      "a",
      { class: "crumb", href: page(parent ? ["runs", parent] : ["runs"]) },
      parent ? "Parent run" : "Runs",
    ),
    h("h1", {}, name),
    status(now),
    h("span", "grow"),
    (now === "running" || now === "waiting") && action("Cancel", "runner", cancel),
    now === "failed" && !parent && action("Retry from the failed node", "runner", retry, "primary"),
  );
}

/** @param {Run} run @param {Spec} spec */
export function totals(run, spec) {
  const scope = spec.memory?.scope;
  const named = {
    Started: [when(run.started_at), ` by ${run.caller}`],
    For: scope && h("a", { href: page(["memory", scope]) }, scope),
    Duration: elapsed(run),
    Tokens: tokensInAndOut(run.usage) || "–",
    Cost: cost(run.usage),
    "Exported by": run.exported_by,
    Agent: run.agent && words(run.agent.state),
  };
  return facts(named, "facts inline");
}
