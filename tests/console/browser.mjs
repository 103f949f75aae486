// Opens the console in Chromium. Any script error, breach of its policy or outside request fails the test.

import assert from "node:assert/strict";
import { execSync } from "node:child_process";
import { createRequire } from "node:module";
import { setTimeout } from "node:timers/promises";

const { chromium } = createRequire(new URL("../../.tools/node/", import.meta.url))("playwright-core");

const { ORKAS_URL, ORKAS_TOKEN } = process.env;

const PATIENCE_MS = 60_000;
const DESK = { width: 1360, height: 860 };
const PHONE = { width: 390, height: 740 };

/** Stands wherever a model or a tool could write. */
export const MARKUP = '<img src="x" id="injected"><b>bold</b>';

export async function api(route, body, method = body ? "POST" : "GET") {
  const headers = { authorization: `Bearer ${ORKAS_TOKEN}` };
  const reply = await fetch(`${ORKAS_URL}/v1/${route}`, { method, headers, body: JSON.stringify(body) });
  assert(reply.ok, await reply.clone().text());
  return reply.json();
}

export const start = async (name, nodes) => (await api("runs", { flow: { name, nodes } })).id;

/** Gives the first truthy result of `read`. */
export async function until(read) {
  for (const end = Date.now() + PATIENCE_MS; Date.now() < end; ) {
    const result = await read();
    if (result) return result;
    await setTimeout(25);
  }
  throw new Error(`this never came true: ${read}`);
}

export const reaches = (id, status) =>
  until(async () => {
    const run = await api(`runs/${id}`);
    return run.status === status && run;
  });

export async function browse(route, test) {
  const browser = await chromium.launch({
    executablePath: execSync("command -v chromium").toString().trim(),
  });
  const page = await browser.newPage({
    viewport: DESK,
    hasTouch: true,
    locale: "en-US",
    timezoneId: "America/Los_Angeles",
  });
  page.setDefaultTimeout(PATIENCE_MS);
  const faults = [];
  page.on("pageerror", (error) => faults.push(error.stack));
  page.on(
    "console",
    (line) => /Content.Security.Policy|Trusted/i.test(line.text()) && faults.push(line.text()),
  );
  page.on("request", (request) => request.url().startsWith(ORKAS_URL) || faults.push(request.url()));
  const within = (root) => ({
    sees: (text) => root.getByText(text).first().waitFor(),
    lacks: (text) => root.getByText(text).first().waitFor({ state: "hidden" }),
    the: (role, name) => root.getByRole(role, { name, exact: true }),
    press: (name) => root.getByRole("button", { name, exact: true }).press("Enter"),
    part: (selector) => within(root.locator(selector)),
  });
  // Shortcuts are off until a dialog has gone, which may be after its effect shows.
  const shortcut = async (keys) => {
    await page.locator("dialog").waitFor({ state: "detached" });
    await page.keyboard.type(keys);
  };
  const go = (route) => page.goto(`${ORKAS_URL}/console/#/${route}`);
  const refresh = () => page.evaluate(() => document.dispatchEvent(new Event("visibilitychange")));
  /** The next change sent to such a URL reaches the daemon, and its reply is lost. */
  const loseReply = async (url) => {
    const lose = async (route) => {
      if (route.request().method() === "GET") return route.fallback();
      await route.fetch();
      await route.abort();
      await page.unroute(url, lose);
    };
    await page.route(url, lose);
  };
  const onPhone = async (steps) => {
    await page.setViewportSize(PHONE);
    await steps(async (locator) => {
      await locator.waitFor();
      const { x, y, width, height } = await locator.boundingBox();
      const isInSight = x >= 0 && y >= 0 && x + width <= PHONE.width && y + height <= PHONE.height;
      assert(isInSight, `${locator} is off the screen`);
    });
    await page.setViewportSize(DESK);
  };
  try {
    await page.goto(`${ORKAS_URL}/#/${route}`);
    await test({ page, shortcut, go, refresh, loseReply, onPhone, ...within(page) });
    assert.equal(await page.locator("#injected").count(), 0, "text was read as markup");
  } catch (error) {
    faults.push(error.stack, `The page said:\n${(await page.locator("body").innerText()).slice(0, 3000)}`);
  }
  await browser.close();
  assert(!faults.length, faults.join("\n\n"));
}
