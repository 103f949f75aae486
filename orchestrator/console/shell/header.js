import { readInbox } from "../inbox/read.js";
import { page, session } from "../kit/api.js";
import { fill, h, set } from "../kit/dom.js";
import { keepFresh } from "../kit/live.js";
import { PAGES, showKeys } from "./keys.js";
import { switchTheme } from "./theme.js";

const BADGE_POLL_INTERVAL_MS = 15_000;

const badge = h("span", "badge");
const links = PAGES.map(({ path, title }) =>
  h("a", { href: page([path]) }, title, path === "inbox" && badge),
);

export function header() {
  const count = async () => {
    const { approvals, proposals, isCut } = await readInbox(1);
    const waiting = approvals.length + proposals.length;
    fill(badge, waiting > 0 && `${waiting}${isCut ? "+" : ""}`);
  };
  keepFresh(new AbortController().signal, count, BADGE_POLL_INTERVAL_MS);
  const signOut = () => {
    session.keep(null);
    location.reload();
  };
  const { name, roles } = session.caller;
  return h(
    "header",
    "top",
    h("a", { class: "brand", href: "#/runs" }, h("img", { src: "icon.svg", alt: "", width: 22 }), "Orkas"),
    h("nav", { "aria-label": "Pages" }, links),
    h("span", { class: "muted", title: `Roles: ${roles.join(", ")}` }, name),
    session.token() && h("button", { class: "quiet", click: signOut }, "Sign out"),
    h("button", { class: "quiet", "aria-label": "Switch between light and dark", click: switchTheme }, "◐"),
    h("button", { class: "quiet", "aria-label": "Keyboard shortcuts", click: showKeys }, "?"),
  );
}

/** @param {string} current */
export function markCurrent(current) {
  for (const [at, { path, title }] of PAGES.entries()) {
    set(links[at], { "aria-current": path === current && "page" });
    if (path === current) document.title = `${title} · Orkas`;
  }
}
