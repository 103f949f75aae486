// An agent is started, followed step by step and answered. What it cost then shows on the gateway's page.

import assert from "node:assert/strict";
import { api, browse, MARKUP, start } from "./browser.mjs";

await browse("runs", async ({ page, shortcut, sees, the, press, part }) => {
  const conversation = part("[role=log]");
  await press("New run");
  await the("textbox", "prompt").fill(MARKUP);
  await press("Start");
  for (const text of [MARKUP, "Step 1", "29 tokens", "Step 2", "ask_person"]) await conversation.sees(text);
  await page.locator("summary", { hasText: "echo" }).press("Enter");
  await conversation.sees('"order": 9007199254740993');

  await shortcut("gi");
  await sees("Which colour?");
  await the("textbox", "Your answer").fill("Red");
  await start("other", { ask: { approval: "Something else?" } });
  await sees("Something else?");
  assert.equal(await page.evaluate(() => document.activeElement.value), "Red", "a refresh lost the answer");
  await press("Answer");
  await sees("Answered");

  const [{ id }] = (await api("runs?name=helper")).runs;
  await shortcut("gr");
  await page.getByRole("combobox").fill(id);
  await conversation.sees("Red it is.");
  assert.equal((await api(`runs/${id}`)).nodes.step2.items[0].output.data, "Red");
  await press("Graph");
  await part("[aria-label=Graph]").the("option", "step1[0], succeeded").waitFor();

  while ((await api("gateway")).by_key.input_tokens < 3 * 21) await page.waitForTimeout(50);
  await shortcut("gw");
  await part(".tiles").sees("$0.0004");
  await part("section:has-text('Budgets') li").sees("9%");
  await part("li:has-text('p1/gpt-4o'):has(.status)").sees("open");
  await part("li:has-text('p2/gpt-4o'):has(.status)").sees("closed");
  await press("Tokens");
  await page.getByRole("img", { name: "p2/gpt-4o: 87" }).waitFor();

  // While the gateway is down, the figures follow the measure, and never stand under another period.
  const down = { error: { code: "gateway_unavailable", message: "the gateway did not answer" } };
  await page.route("**/v1/gateway*", (route) => route.fulfill({ status: 502, json: down }));
  await press("Requests");
  await sees("the gateway did not answer");
  await sees("Requests by day");
  await press("7 days");
  await page.locator(".tiles").waitFor({ state: "hidden" });
  await press("30 days");
  await part(".tiles").sees("$0.0004");
});
