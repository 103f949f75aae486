import { get, Refusal, session } from "../kit/api.js";
import { field } from "../kit/dialog.js";
import { fill, h } from "../kit/dom.js";
import { causeOf } from "../kit/live.js";

/** Asks for tokens until the daemon knows one that may read. With none configured, it asks for none. */
export async function signIn() {
  for (;;) {
    let trouble;
    try {
      /** @type {Caller} */
      const caller = await get(["caller"]);
      if (caller.roles.includes("viewer")) return caller;
      trouble = "This token may not read. The console needs the viewer role, or one that includes it.";
    } catch (error) {
      const isUnknown = error instanceof Refusal && error.status === 401;
      trouble = isUnknown ? session.token() && "The daemon does not know this token." : causeOf(error);
    }
    session.keep(null);
    session.keep(await askForToken(trouble));
  }
}

/** @param {string | null} trouble @returns {Promise<string>} */
function askForToken(trouble) {
  const token = h("input", { type: "password", required: true, autocomplete: "current-password" });
  const notice = h("div", { class: "notice failed", role: "alert" }, trouble);
  const form = h(
    "form",
    "card stack sign-in",
    h("img", { src: "icon.svg", alt: "", width: 40 }),
    h("h1", {}, "Sign in to Orkas"),
    h("p", "muted", "Use one of the daemon’s tokens. It is kept in this tab until you close it."),
    field("Token", token),
    notice,
    h("button", "primary", "Sign in"),
  );
  fill(document.body, h("main", {}, form));
  token.focus();
  return new Promise((give) => {
    form.addEventListener("submit", (event) => {
      event.preventDefault();
      const [stray] = token.value.trim().match(/[^!-~]/u) ?? [];
      if (stray)
        fill(notice, `This has ${nameOf(stray)}, which no token has. Copy the token alone, as plain text.`);
      else give(token.value.trim());
    });
  });
}

/** @param {string} character */
function nameOf(character) {
  if (/[“”„‘’]/.test(character)) return "a curly quote";
  if (/\s/.test(character)) return "a space";
  return /\p{C}/u.test(character) ? "an invisible character" : `the character ${character}`;
}
