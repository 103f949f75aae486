// A run is started once, with what was typed, and its page tells the truth after a retry.

import assert from "node:assert/strict";
import { api, browse, reaches, start } from "./browser.mjs";

const runsOf = async (name) => (await api(`runs?name=${name}`)).runs;

await browse("runs", async ({ page, go, loseReply, onPhone, sees, lacks, the, press, part }) => {
  const [dialog, details] = [part("dialog"), part("aside")];
  const newRun = async (which) => {
    await go("runs");
    await press("New run");
    await page.getByLabel("Flow or agent").selectOption(which);
  };
  const anything = the("textbox", "anything, as JSON");

  // An untyped input takes JSON, with all its digits. A reply is lost, and Start is pressed again.
  await newRun("keep (flow)");
  await anything.fill("{“a”:1}");
  await press("Start");
  await dialog.sees("straight quotes");
  await anything.fill('{"a":1, "id":12345678901234567891, "rate":0.12345678901234567891}');
  await the("textbox", "code").fill("7");
  await loseReply("**/v1/runs");
  await press("Start");
  await dialog.sees("No reply came");
  await press("Start");
  for (const text of [
    '"a": 1',
    '"id": 12345678901234567891',
    '"rate": 0.12345678901234567891',
    '"code": "7"',
  ]) {
    await details.sees(text);
  }
  const [kept, ...others] = await runsOf("keep");
  assert.deepEqual([(await reaches(kept.id, "succeeded")).inputs.anything.a, others], [1, []]);

  // The same from a new dialog, and with a changed input.
  await newRun("keep (flow)");
  await anything.fill("plain words");
  await loseReply("**/v1/runs");
  await press("Start");
  await dialog.sees("No reply came");
  await press("Back");
  await newRun("keep (flow)");
  await anything.fill("plain words");
  await loseReply("**/v1/runs");
  await press("Start");
  await dialog.sees("No reply came");
  await anything.fill("other words");
  await press("Start");
  await dialog.sees("Your earlier try did start a run");
  await press("Back");
  assert.equal((await runsOf("keep")).length, 2);

  // An agent that has memory needs a scope. While its start is under way, the dialog cannot be closed.
  await newRun("keeper (agent)");
  await the("textbox", "prompt").fill("Hello");
  await press("Start");
  await page.locator("input:invalid:focus").waitFor();
  await the("textbox", "Scope").fill("acme:ann");
  const held = new Promise((hold) => page.route("**/v1/runs", hold, { times: 1 }));
  await press("Start");
  const request = await held;
  assert(await the("button", "Back").isDisabled());
  for (let presses = 0; presses < 3; presses++) await page.keyboard.press("Escape");
  await go("inbox");
  await dialog.sees("Waiting for the reply");
  await request.continue();
  await part("[role=log]").sees("Hello there");
  await the("link", "acme:ann").waitFor();
  assert.equal((await runsOf("keeper")).length, 1);

  // A retry gets past one node, and the next fails before the page has seen the run go on.
  const mended = await start("mended", {
    first: { tool: "echo" },
    second: { needs: ["first"], tool: "echo" },
  });
  await reaches(mended, "failed");
  await go(`runs/${mended}`);
  await details.sees("the old cause");
  await page.route("**/events*", () => {});
  await page.route("**/retry", async (route) => {
    const response = await route.fetch();
    await reaches(mended, "failed");
    await route.fulfill({ response });
  });
  const retriedAt = Date.now();
  await press("Retry from the failed node");
  await details.sees(/node "second".*the new cause/);
  await lacks('node "first"');
  await page.unrouteAll({ behavior: "ignoreErrors" });

  // The retried node has its own duration, and on a phone its details open in sight.
  const { started_at, ended_at } = (await api(`runs/${mended}`)).nodes.first;
  assert(started_at >= retriedAt);
  const took = ended_at - started_at;
  await onPhone(async (isInSight) => {
    await part("[aria-label=Graph]").the("option", "first, succeeded").tap();
    await isInSight(details.the("heading", "first"));
    await isInSight(
      page.locator("aside").getByText(took < 1000 ? `${took} ms` : `${(took / 1000).toFixed(1)} s`),
    );
    await the("button", "Close the node").tap();
    await the("heading", "This run").waitFor();
  });

  // Setting a run aside takes three crashes, so only its view is changed here.
  const view = await api(`runs/${mended}`);
  const json = { ...view, error: { ...view.error, kind: "set_aside" } };
  await page.route(`**/v1/runs/${mended}`, (route) => route.fulfill({ json }));
  await page.reload();
  for (const label of ["Cancel", "Retry"]) await the("button", label).waitFor();
  await page.unrouteAll();

  // Rows do not stay under another filter while the daemon is away.
  await go("runs");
  await the("link", "keeper").waitFor();
  await page.route("**/v1/runs?*", (route) => route.abort());
  await press("Failed");
  await sees("The daemon does not answer");
  await the("link", "keeper").waitFor({ state: "hidden" });
  await page.unrouteAll();

  // A run is found by its scope, and by the short id that the list shows. It is deleted, and the reply is lost.
  await press("All");
  await the("link", "mended").waitFor();
  await the("textbox", "Filter by scope").fill("acme");
  await the("link", "mended").waitFor({ state: "hidden" });
  await part("tr:has-text('keeper')").sees("for acme:ann");
  await go("runs");
  const shortId = await page.locator("tr:has-text('mended') code").innerText();
  await page.getByRole("combobox").fill(shortId);
  await the("link", "keeper").waitFor({ state: "hidden" });
  await the("link", "mended").press("Enter");
  await press("Delete");
  await loseReply(`**/v1/runs/${mended}`);
  await press("Delete the run");
  await dialog.sees("may or may not have been done");
  await press("Delete the run");
  await sees("It had been erased already");
  assert.deepEqual(await runsOf("mended"), []);

  // Forgetting a scope takes its name, and says what went.
  await go("memory/acme:ann");
  await press("Forget the scope");
  await page.keyboard.type("acme\n");
  await dialog.sees("Nothing was erased");
  await page.keyboard.type(":ann\n");
  await part("dialog dl div:has(dt:text-is('Runs'))").sees("1");
  await sees("Nothing is here");
  assert.deepEqual(await runsOf("keeper"), []);
});
