// Reads JSON without rounding. A number that a float cannot hold is kept as written, and is shown and sent so.

/** @param {string} number */
const significantDigits = (number) => number.replace(/e.*|\D/gi, "").replace(/^0+|0+$/g, "");

/** @type {(key: string, value: unknown, context?: {source: string}) => unknown} */
function keepDigits(_, value, context) {
  if (typeof value !== "number" || !context) return value;
  const isExact =
    Math.abs(value) <= Number.MAX_SAFE_INTEGER &&
    significantDigits(context.source) === significantDigits(String(value));
  return isExact ? value : JSON.rawJSON(context.source);
}

/** A reviver is slow, so it is used only where a number may need it. @param {string} text */
export const parse = (text) =>
  JSON.parse(text, /[\d.]{16}|\de[+-]?\d{3,}\s*([,}\]]|$)/i.test(text) ? keepDigits : undefined);

/** Reads what a person typed. @param {string} text @param {string} what Names it in an error. */
export function parseTyped(text, what) {
  try {
    return parse(text);
  } catch (error) {
    const hasCurlyQuotes = /[“”]/.test(text);
    const cause = hasCurlyQuotes
      ? 'it needs straight quotes ("), not curly ones'
      : String(Object(error).message);
    throw new Error(`${what} is not JSON: ${cause}`);
  }
}
