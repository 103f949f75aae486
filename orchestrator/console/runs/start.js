// Starts a named flow or an agent.

import { get, NoReply, page, post, Refusal, session } from "../kit/api.js";
import { dialog, field } from "../kit/dialog.js";
import { fill, h } from "../kit/dom.js";
import { inputField } from "./input.js";

/** @typedef {{properties?: Record<string, Schema>, required?: string[]}} Inputs */
/** @typedef {{name: string, version?: number, description?: string, inputs?: Inputs, needs_scope: boolean}} Named */

/** @type {Inputs} */
const AGENT_INPUTS = { properties: { prompt: { type: "string" } }, required: ["prompt"] };

/** The last start that got no reply, which may be made again from a new dialog. @type {{request: string, key: string} | undefined} */
let unconfirmed;

export async function readCatalogue() {
  /** @type {[{flows: Named[]}, {agents: Named[]}]} */
  const [{ flows }, { agents }] = await Promise.all([get(["flows"]), get(["agents"])]);
  return [
    ...flows.map((flow) => ({
      ...flow,
      kind: "flow",
      id: flow.version ? `${flow.name}@${flow.version}` : flow.name,
    })),
    ...agents.map((agent) => ({ ...agent, kind: "agent", id: agent.name, inputs: AGENT_INPUTS })),
  ];
}

/** @param {AbortSignal} leaving @returns {Promise<false>} */
export async function startRun(leaving) {
  const catalogue = await readCatalogue();
  if (leaving.aborted) return false;
  if (!catalogue.length)
    throw new Error("The daemon has nothing to start; add `flows` or `agents` to orkas.yaml");
  const which = h(
    "select",
    {},
    catalogue.map(({ kind, id }) => h("option", {}, `${id} (${kind})`)),
  );
  const granted = session.caller.scopes ?? [];
  const scope = h("input", { value: granted.length === 1 && granted[0], autocapitalize: "off" });
  const fields = h("div", "stack");
  /** @type {ReturnType<typeof inputField>[]} */
  let inputs = [];
  const drawFields = () => {
    const { description, inputs: declared, needs_scope } = catalogue[which.selectedIndex];
    inputs = Object.entries(declared?.properties ?? {}).map(([name, schema]) =>
      inputField(name, schema, Boolean(declared?.required?.includes(name))),
    );
    scope.required = needs_scope;
    const example = granted.length ? `at or under ${granted.join(" or ")}` : "such as acme:ann";
    fill(
      fields,
      description && h("p", "muted", description),
      inputs.map(({ element }) => element),
      field(
        needs_scope ? "Scope" : "Scope (optional)",
        scope,
        `Whom the run is for, and whose memory it uses, ${example}.`,
      ),
    );
  };
  which.addEventListener("change", drawFields);
  drawFields();

  const start = starter();
  const act = async () => {
    const { kind, id } = catalogue[which.selectedIndex];
    const memory = { scope: scope.value.trim() || undefined };
    const run = await start({
      [kind]: id,
      inputs: Object.fromEntries(inputs.flatMap(({ read }) => read())),
      memory,
    });
    location.hash = page(["runs", run]);
  };
  await dialog("New run", [field("Flow or agent", which), fields], { label: "Start", style: "primary", act });
  return false;
}

/** Every try from one dialog goes under one idempotency key, so a lost reply never leads to a second run. */
function starter() {
  /** @type {string | undefined} */
  let key;
  /** @param {object} body @returns {Promise<string>} The run's id. */
  return async (body) => {
    const request = JSON.stringify(body);
    // `randomUUID` is missing from a page that is served over plain HTTP.
    key ??=
      unconfirmed?.request === request
        ? unconfirmed.key
        : crypto.getRandomValues(new Uint32Array(4)).join("-");
    try {
      /** @type {{id: string}} */
      const { id } = await post(["runs"], body, { "idempotency-key": key });
      unconfirmed = undefined;
      return id;
    } catch (error) {
      if (error instanceof NoReply) {
        unconfirmed = { request, key };
        throw new Error(
          "No reply came from the daemon. Press Start again: if the run has started, that opens it",
        );
      }
      if (error instanceof Refusal && error.code === "idempotency_key_reused") {
        [key, unconfirmed] = [undefined, undefined];
        throw new Error(
          "Your earlier try did start a run, without these changes. Start would now begin a second one",
        );
      }
      throw error;
    }
  };
}
