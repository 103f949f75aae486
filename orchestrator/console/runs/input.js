// The field for one input of a flow.

import { field } from "../kit/dialog.js";
import { h } from "../kit/dom.js";
import { parse, parseTyped } from "../kit/json.js";

/** @param {string} name @param {Schema} schema @param {boolean} required */
export function inputField(name, schema, required) {
  const types = [schema.type ?? schema.enum?.map((choice) => typeof choice) ?? []].flat();
  const isText = types.includes("string") && types.every((type) => type === "string" || type === "null");
  const takesText = !types.length || types.includes("string");
  const shownDefault =
    isText && typeof schema.default === "string" ? schema.default : JSON.stringify(schema.default);
  const box = h("textarea", { rows: 2, required, placeholder: shownDefault, spellcheck: String(isText) });
  const hints = [
    schema.description,
    schema.enum &&
      `One of ${schema.enum.map((choice) => (isText ? choice : JSON.stringify(choice))).join(", ")}.`,
    !isText && takesText && "Plain words are sent as text.",
  ];

  const value = () => {
    if (isText) return box.value;
    // What opens like JSON was meant as JSON, so a slip in it is an error.
    if (!takesText || /^\s*[{["“]/.test(box.value)) return parseTyped(box.value, `The input “${name}”`);
    try {
      return parse(box.value);
    } catch {
      return box.value;
    }
  };
  return {
    element: field(isText ? name : `${name}, as JSON`, box, hints.filter(Boolean).join(" ")),
    /** Its name and value, or nothing if it was left empty. @returns {[string, unknown][]} */
    read: () => (box.value ? [[name, value()]] : []),
  };
}
