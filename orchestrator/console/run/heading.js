// A run's name, its totals, and what can be done to it.

import { page, post, remove } from "../kit/api.js";
import { dialog } from "../kit/dialog.js";
import { h } from "../kit/dom.js";
import { cost, counted, words } from "../kit/format.js";
import { action, elapsed, facts, status, when } from "../kit/parts.js";
import { tokensInAndOut } from "./details.js";

/** @param {Run} run */
export function title({ id, name, parent, status: now, error }) {
  const isOpen = now === "running" || now === "waiting";
  const isSetAside = error?.kind === "set_aside" && !parent;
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
    isSetAside ? status(now, "set aside") : status(now),
    h("span", "grow"),
    (isOpen || isSetAside) && action("Cancel", "runner", cancel),
    !isOpen && !parent && action("Delete", "admin", () => deleteRun(id, name)),
    now === "failed" &&
      !parent &&
      action(isSetAside ? "Retry" : "Retry from the failed node", "runner", retry, "primary"),
  );
}

/** @param {string} id @param {string} name */
async function deleteRun(id, name) {
  let outcome = "";
  const act = async () => {
    /** @type {{erased: Erased} | null} */
    const reply = await remove(["runs", id]);
    outcome = reply ? `Erased ${counted(reply.erased.runs, "run")}` : "It had been erased already";
    location.hash = page(["runs"]);
  };
  const warning = [
    h("p", {}, "The run and its child runs are erased for good, with their inputs and outputs."),
    h("p", "muted", "What it put into memory stays. The audit log keeps its calls, without their text."),
  ];
  return (
    (await dialog(`Delete ${name}?`, warning, { label: "Delete the run", style: "danger", act })) && outcome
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
