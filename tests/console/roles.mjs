// Each token is offered what its role allows, and no more.

import assert from "node:assert/strict";
import { browse, start } from "./browser.mjs";

const run = await start("report", { check: { approval: "Send it?" } });

await browse(`runs/${run}`, async ({ page, shortcut, sees, the, press }) => {
  const signIn = async (role) => {
    await page.getByLabel("Token").fill(`${role}-0123456789abcdef`);
    await page.keyboard.press("Enter");
  };
  const offered = async () => [
    await the("button", "Approve").isEnabled(),
    await the("button", "Cancel").isEnabled(),
  ];

  await signIn("“viewer");
  await sees("a curly quote");
  await signIn("unknown");
  await sees("does not know this token");
  await signIn("callback");
  await sees("may not read");
  for (const [role, expected] of [
    ["viewer", [false, false]],
    ["runner", [false, true]],
    ["approver", [true, false]],
  ]) {
    await signIn(role);
    assert.deepEqual(await offered(), expected, role);
    await press("Sign out");
  }

  await signIn("approver");
  await press("Approve");
  await sees("1 succeeded");
  await shortcut("gw");
  await sees("needs the admin role");
  assert.equal(await page.evaluate(() => document.cookie + localStorage.length), "0");
  await press("Sign out");
  await signIn("admin");
  await sees("admin_url: http://127.0.0.1:6741");
});
