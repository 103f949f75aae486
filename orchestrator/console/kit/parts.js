// The pieces that pages share.

import { session } from "./api.js";
import { fill, h, set } from "./dom.js";
import { ago, count, moment, took, words } from "./format.js";
import { causeOf, refreshAll } from "./live.js";
import { hasJustMoved } from "./moves.js";

const INITIAL_CHARACTERS = 10_000;

/** So that colour is never the only sign. @type {Record<string, string>} */
export const MARKS = {
  pending: "○",
  running: "●",
  waiting: "◆",
  succeeded: "✓",
  failed: "✕",
  timed_out: "✕",
  skipped: "»",
  cancelled: "–",
};

/** @param {string} name @param {string} label */
export const status = (name, label = words(name)) =>
  h("span", `status ${name}`, h("span", { "aria-hidden": "true" }, MARKS[name]), label);

/** @param {string} title @param {Child[]} advice */
export const empty = (title, ...advice) => h("div", "empty", h("strong", {}, title), h("p", {}, advice));

/** @param {string} title @param {Child[]} content */
export const section = (title, ...content) => h("section", "section", h("h3", {}, title), content);

/** @param {Record<string, Child>} named Those with no value are left out. */
export function facts(named, style = "facts") {
  const known = Object.entries(named).filter(([, value]) => value);
  return h(
    "dl",
    style,
    known.map(([name, value]) => h("div", {}, h("dt", {}, name), h("dd", {}, value))),
  );
}

/** @param {number | string} time */
export const when = (time) =>
  h("time", { title: moment(time), "data-ago": new Date(time).getTime() }, ago(time));

/** @param {Span} span */
export const elapsed = (span) => h("span", { "data-since": !span.ended_at && span.started_at }, took(span));

/** Moves on every `when` and `elapsed` of the page. */
export function tick() {
  for (const element of document.querySelectorAll("[data-ago], [data-since]")) {
    const [past, since] = [element.getAttribute("data-ago"), element.getAttribute("data-since")];
    const text = past ? ago(Number(past)) : took({ started_at: Number(since), ended_at: null });
    if (element.textContent !== text) fill(element, text);
  }
}

/** Text as it is, and anything else as JSON. @param {unknown} data */
export function value(data, style = "value") {
  const text = typeof data === "string" ? data : JSON.stringify(data ?? null, null, 2);
  const shown = h("pre", style, text.slice(0, INITIAL_CHARACTERS));
  if (text.length > INITIAL_CHARACTERS) {
    shown.append(
      h(
        "button",
        { class: "rest", click: () => fill(shown, text) },
        `Show all ${count(text.length)} characters`,
      ),
    );
  }
  return shown;
}

/**
 * Buttons of which one is pressed.
 * @param {string} label
 * @param {[string, string][]} options Each a value and its text.
 * @param {string} chosen
 * @param {(value: string) => void} choose
 */
export function choices(label, options, chosen, choose) {
  const buttons = options.map(([option, text]) => {
    const click = () => {
      for (const other of buttons) set(other, { "aria-pressed": String(other === button) });
      choose(option);
    };
    const button = h("button", { type: "button", "aria-pressed": String(option === chosen), click }, text);
    return button;
  });
  return h("div", { class: "choices", role: "group", "aria-label": label }, buttons);
}

/** @param {string} label @param {() => void} close */
export const closeButton = (label, close) =>
  h("button", { class: "quiet", "aria-label": label, click: close }, "✕");

export const toasts = h("div", { class: "toasts", role: "status" });

/** @param {string} text */
export function toast(text, style = "") {
  const note = h("div", `toast ${style}`, text);
  toasts.append(note);
  setTimeout(() => note.remove(), style ? 10_000 : 4000);
}

/**
 * A button that changes something, if the token's role allows it.
 * @param {string} label
 * @param {Role} role
 * @param {() => Promise<string | false>} act Gives what to say, or false if the person backed out.
 */
export function action(label, role, act, style = "") {
  /** @param {MouseEvent} event */
  const click = async (event) => {
    // A double click's second half would hit the card that moved up. `disabled` would take the focus away.
    if (button.ariaBusy || event.detail > 1) return;
    const isByPointer = event.detail === 1;
    if (isByPointer && hasJustMoved(button)) {
      return toast("The page changed just as you pressed, so nothing was done. Look again.", "waiting");
    }
    button.ariaBusy = "true";
    try {
      const done = await act();
      if (done) toast(done);
    } catch (error) {
      toast(causeOf(error), "failed");
    }
    button.ariaBusy = null;
    refreshAll();
  };
  const title = !session.may(role) && `This needs the ${role} role`;
  const looks = { class: style, disabled: Boolean(title), title };
  const button = h("button", { type: "button", "data-action": true, ...looks, click }, label);
  return button;
}
