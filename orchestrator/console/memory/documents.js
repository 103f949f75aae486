// Permanent memory: the rules, profiles and knowledge in force, and their versions.

import { get } from "../kit/api.js";
import { h } from "../kit/dom.js";
import { moment } from "../kit/format.js";
import { section, value } from "../kit/parts.js";
import { preview } from "./row.js";

/** @param {string} scope @param {string} words */
export async function readDocuments(scope, words) {
  /** @type {{versions: Version[]}} */
  const { versions } = await get(["memory", scope, "documents"]);
  return versions.filter(({ name, text }) => `${name} ${text}`.toLowerCase().includes(words.toLowerCase()));
}

/** @param {Version} version @param {(name: string) => void} open */
export function documentRow({ name, kind, version, text }, open) {
  const about = h(
    "span",
    "row muted",
    h("span", "tag fact", kind),
    h("span", "grow", name),
    `version ${version}`,
  );
  return h(
    "button",
    { class: "entry", "data-row": name, click: () => open(name) },
    about,
    preview(text ?? ""),
  );
}

/** @param {string} name @param {Version[]} versions */
export function documentDetails(name, versions) {
  const history = versions.map(({ version, by, at, text }) =>
    section(`Version ${version} · ${by} · ${moment(at)}`, value(text ?? "Its text was erased.")),
  );
  return h("div", "stack", h("h2", {}, name), history);
}
