// Numbers and times as people read them.

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });
const whole = new Intl.NumberFormat("en");
const cents = new Intl.NumberFormat("en", { style: "currency", currency: "USD" });
const crumbs = new Intl.NumberFormat("en", {
  style: "currency",
  currency: "USD",
  maximumSignificantDigits: 2,
});
const calendar = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" });
const calendarDay = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeZone: "UTC" });

/** @param {number} number */
export const count = (number) => (Math.abs(number) < 100_000 ? whole : compact).format(number);

/** @param {number} number @param {string} thing */
export const counted = (number, thing) => `${count(number)} ${thing}${number === 1 ? "" : "s"}`;

/** @param {number} usd */
export const dollars = (usd) => (usd && Math.abs(usd) < 0.1 ? crumbs : cents).format(usd);

/** @param {Usage} usage */
export const cost = (usage) => (usage.nano_usd ? dollars(usage.nano_usd / 1e9) : "–");

/** @param {{input_tokens: number, output_tokens: number}} usage */
export const tokens = (usage) => usage.input_tokens + usage.output_tokens;

/** @param {number} ms */
export function duration(ms) {
  const seconds = Math.floor(ms / 1000);
  if (seconds < 1) return `${Math.max(0, Math.round(ms))} ms`;
  if (seconds < 60) return `${(ms / 1000).toFixed(1)} s`;
  const [minutes, hours] = [Math.floor(seconds / 60), Math.floor(seconds / 3600)];
  if (hours < 1) return `${minutes} min ${seconds % 60} s`;
  return hours < 24 ? `${hours} h ${minutes % 60} min` : `${Math.floor(hours / 24)} d ${hours % 24} h`;
}

/** So far, if it has not ended. @param {Span} span */
export const took = ({ started_at, ended_at }) =>
  started_at === null ? "" : duration((ended_at ?? Date.now()) - started_at);

/** @param {number | string} time */
export function moment(time) {
  const date = new Date(time);
  return Number.isNaN(date.getTime()) ? String(time) : calendar.format(date);
}

/** A day is stored as its start in UTC, and is the same day wherever it is read. @param {string} time */
export const day = (time) => calendarDay.format(new Date(time));

/** As the list of runs shows it. @param {string} id */
export const shortId = (id) => id.slice(-8);

/** @param {number | string} time */
export function ago(time) {
  const minutes = Math.floor((Date.now() - new Date(time).getTime()) / 60_000);
  if (minutes < -1 || minutes >= 24 * 60) return moment(time);
  if (minutes < 1) return "just now";
  return minutes < 60 ? `${minutes} min ago` : `${Math.floor(minutes / 60)} h ago`;
}

/** @param {string} name Such as `timed_out`. */
export const words = (name) => name.replaceAll("_", " ");
