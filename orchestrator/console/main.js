// Finds out who is asking, and shows the page that the address names.

import { gatewayPage } from "./gateway/page.js";
import { inboxPage } from "./inbox/page.js";
import { session } from "./kit/api.js";
import { closeDialogs } from "./kit/dialog.js";
import { fill, h } from "./kit/dom.js";
import { watchMoves } from "./kit/moves.js";
import { empty, tick, toasts } from "./kit/parts.js";
import { memoryPage } from "./memory/page.js";
import { runPage } from "./run/page.js";
import { runsPage } from "./runs/page.js";
import { header, markCurrent } from "./shell/header.js";
import { listenForKeys } from "./shell/keys.js";
import { signIn } from "./shell/sign-in.js";
import { applyTheme } from "./shell/theme.js";

const main = h("main", { tabindex: -1 });
let visit = new AbortController();

/** @param {Visit} visit */
function pageFor(visit) {
  const [first, second] = visit.path;
  if (first === "runs") return second ? runPage(visit) : runsPage(visit);
  if (first === "inbox") return inboxPage(visit);
  if (first === "memory") return memoryPage(visit);
  if (first === "gateway") return gatewayPage(visit);
  return empty("There is no such page", h("a", { href: "#/runs" }, "Go to the runs"));
}

function show() {
  visit.abort();
  visit = new AbortController();
  closeDialogs();
  const [route, query] = location.hash.replace(/^#\/?/, "").split("?");
  // Unlike decodeURIComponent, this takes a stray `%`.
  const path = (route || "runs").split("/").map((part) => new URLSearchParams(`_=${part}`).get("_") ?? "");
  markCurrent(path[0]);
  fill(main, pageFor({ path, query: new URLSearchParams(query), signal: visit.signal }));
  main.scrollTo(0, 0);
  main.focus();
}

applyTheme();
session.caller = await signIn();
session.expired = () => location.reload();
const skip = h("button", { class: "skip", click: () => main.focus() }, "Skip to the content");
fill(document.body, skip, header(), main, toasts);
addEventListener("hashchange", show);
listenForKeys();
watchMoves(main);
setInterval(tick, 1000);
show();
