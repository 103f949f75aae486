import { fill, h } from "./dom.js";
import { causeOf } from "./live.js";

/**
 * Asks before doing something. If that fails the dialog stays open, with what was typed. A request cannot be
 * taken back, so the dialog cannot be closed while one is under way: a dialog that was closed does nothing.
 * @param {string} title
 * @param {Child} content
 * @param {{label: string, style: string, act: () => Promise<unknown>}} [offer]
 * @returns {Promise<boolean>} Whether it was done.
 */
export function dialog(title, content, offer) {
  const box = h("dialog", { "aria-label": title });
  const trouble = h("div", { class: "notice failed", role: "alert" });
  const progress = h("span", { class: "muted grow", role: "status" });
  const confirm = h("button", offer?.style, offer?.label);
  const back = h("button", { type: "button", click: () => box.close() }, offer ? "Back" : "Close");
  const controls = h(
    "fieldset",
    "stack",
    content,
    trouble,
    h("div", "row end", progress, back, offer && confirm),
  );

  /** @param {boolean} isBusy */
  const setBusy = (isBusy) => {
    controls.disabled = isBusy;
    box.ariaBusy = isBusy ? "true" : null;
    fill(progress, isBusy && "Sent. Waiting for the reply…");
  };
  /** @param {SubmitEvent} event */
  const submit = async (event) => {
    event.preventDefault();
    const focused = document.activeElement;
    fill(trouble);
    setBusy(true);
    try {
      await offer?.act();
      setBusy(false);
      box.close("done");
    } catch (error) {
      setBusy(false);
      fill(trouble, causeOf(error));
      if (focused instanceof HTMLElement) focused.focus();
      trouble.scrollIntoView({ block: "nearest" });
    }
  };
  document.body.append(fill(box, h("form", { class: "stack", submit }, h("h2", {}, title), controls)));
  box.showModal();
  box.addEventListener("cancel", (event) => box.ariaBusy && event.preventDefault());
  return new Promise((settle) => {
    box.addEventListener("close", () => {
      // A browser lets a page refuse only the first of two requests to close.
      if (box.ariaBusy) return box.showModal();
      box.remove();
      settle(box.returnValue === "done");
    });
  });
}

/** One that waits for a reply stays, to show what came of it. */
export function closeDialogs() {
  for (const open of document.querySelectorAll("dialog")) if (!open.ariaBusy) open.close();
}

/** @param {string} label @param {HTMLElement} control @param {Child} [hint] */
export const field = (label, control, hint) =>
  h("div", "field", h("label", "field", h("span", {}, label), control), hint && h("p", "muted", hint));
