// A goal's plan is approved, its write is in doubt twice, and a second plan goes on from that write.

import assert from "node:assert/strict";
import { api, browse, MARKUP } from "./browser.mjs";

const { id } = await api("runs", { goal: `Refund ${MARKUP}`, planner: { mode: "review" } });

await browse(`runs/${id}`, async ({ page, shortcut, sees, the, press, part }) => {
  const [graph, details] = [part("[aria-label=Graph]"), part("aside")];
  for (const text of [MARKUP, "Run this plan?", "tool: pay"]) await details.sees(text);
  await graph.the("option", "refund, pending").waitFor();
  await press("Approve");

  await details.sees("pay may already have acted");
  await press("Send it again");
  await sees("it is in doubt again");

  await shortcut("gi");
  await the("heading", "Inbox").waitFor();
  await sees("pay may already have acted");
  await press("It went through");
  await page.getByRole("textbox").fill("ticket 7");
  await press("Go on");
  await part("dialog [role=alert]").sees("JSON");
  await page.getByRole("textbox").fill('{"ticket": 7}');
  await press("Go on");

  await sees("receipt:");
  await press("Approve");
  await sees("Nothing waits for you");
  await page.evaluate((id) => location.assign(`#/runs/${id}`), id);
  const tops = [];
  for (const name of ["plan.1", "review.1", "refund", "check", "plan.2", "review.2", "receipt"]) {
    const status = name === "check" ? "failed" : "succeeded";
    tops.push((await graph.the("option", `${name}, ${status}`).boundingBox()).y);
  }
  assert(
    tops.every((top, at) => !at || top > tops[at - 1]),
    `the graph is out of order: ${tops}`,
  );
  assert.equal((await api(`runs/${id}`)).output, 7);
});
