// A fact is found, traced, corrected and forgotten, and a proposal is approved.

import assert from "node:assert/strict";
import { api, browse, MARKUP, until } from "./browser.mjs";

const said = (id, content) => ({ id, role: "user", name: "Ann", content, at: "2030-01-01T10:00:00Z" });
await api("memory/acme:ann/import", { messages: [said("m/1?", "I live in Oslo."), said("m2", MARKUP)] });
await api("memory/acme:ann/documents/tone", { kind: "rule", text: "Be brief." }, "PUT");
await api("memory/acme:ann/proposals", { name: "tone", kind: "rule", text: `Be kind. ${MARKUP}` });
const facts = async () => (await api("memory/acme:ann/items?kind=fact")).items;

await browse(
  "memory",
  async ({ page, shortcut, go, refresh, loseReply, onPhone, sees, lacks, the, press, part }) => {
    const details = part("aside");
    while (!(await facts()).length) await page.waitForTimeout(50);
    const keepsFocus = async (control, route) => {
      await control.focus();
      // The second read begins only once the first is drawn.
      for (let read = 0; read < 2; read++) {
        await Promise.all([page.waitForResponse(route), refresh()]);
      }
      assert(await control.evaluate((it) => it === document.activeElement), `${control} lost the focus`);
    };
    await keepsFocus(page.getByRole("link", { name: "acme:ann" }), /v1\/memory(\?|$)/);
    await page.keyboard.press("Enter");
    await sees(MARKUP);
    await press("Facts");
    await page.keyboard.type("/where does Ann live\n");
    await page.getByRole("button", { name: /^fact.*score.*Oslo/ }).press("Enter");
    await part("section:has(h3:text('Sources'))").sees("I live in Oslo.");

    await keepsFocus(the("button", "Correct"), /\/items\/./);
    await page.keyboard.press("Enter");
    await the("textbox", "What it should say").fill("Ann lives in Bergen.");
    await press("Save");
    for (const text of ["Bergen", "Oslo", "replaced"])
      await part("section:has(h3:text('History'))").sees(text);

    await press("Forget");
    await page.getByRole("checkbox").press("Space");
    await part("dialog").press("Forget");
    await sees("Nothing was found");
    assert.doesNotMatch(JSON.stringify(await api("memory/acme:ann/items?superseded=true")), /Oslo|Bergen/);

    await shortcut("gi");
    await sees(`Be kind. ${MARKUP}`);
    await page.locator("summary").press("Enter");
    await sees("Be brief.");
    const scope = await page.getByRole("link", { name: "acme:ann" }).evaluate((link) => link.href);
    await press("Approve");
    await lacks("Be kind.");
    await page.goto(scope);
    await page.getByRole("button", { name: "version 2" }).press("Enter");
    for (const text of ["Be kind.", "Be brief."]) await details.sees(text);

    // One message, of which three facts, an event and a summary are made.
    const story = "I live in Rome. I work at Fiat. I am vegetarian. I ran a marathon on 3 May 2029.";
    await api("memory/bob/import", { messages: [{ ...said("b1", story), name: "Bob" }] });
    const everything = async () => (await api("memory/bob/items?superseded=true")).items;
    await until(async () => (await everything()).some(({ kind }) => kind === "event"));
    const row = (name) => page.locator(".split > .card:first-child").getByRole("button", { name });

    // The browser is in Los Angeles. On a phone, the event opens in sight.
    await go("memory/bob");
    await onPhone(async (isInSight) => {
      await row(/^event.*May 3, 2029/).tap();
      await isInSight(the("button", "Correct"));
      await details.sees("May 3, 2029");
    });
    await press("Correct");
    assert.equal(await page.getByLabel("Day").inputValue(), "2029-05-03");
    await page.getByLabel("Day").fill("2029-05-04");
    await press("Save");
    await row(/^event.*May 4, 2029 2029-05-04: /).waitFor();

    // Without its source, the dialog and the outcome say what stays.
    const [erased, staying] = ["Will be erased", "Will stay"].map(
      (title) => `dialog section:has(h3:text("${title}"))`,
    );
    await row(/^fact.*Fiat/).press("Enter");
    await details.sees(/^Bob.*Fiat/);
    await press("Forget");
    await part(staying).sees(story);
    assert.equal(await page.locator(`${erased} .entry`).count(), 1);
    await part("dialog").press("Forget");
    await sees(/Erased 1 item, and kept \d+ related items/);

    // With its source, all that will go is listed. If more is made of it meanwhile, the person looks again.
    await row(/^fact.*Rome/).press("Enter");
    await details.sees(/^Bob.*Rome/);
    await press("Forget");
    await page.getByRole("checkbox").press("Space");
    assert.equal(await page.locator(`${erased} .entry`).count(), (await everything()).length);
    const diet = (await everything()).find(({ kind, text }) => kind === "fact" && /vegetarian/.test(text));
    await part(erased).sees(diet.text);
    await api(`memory/bob/items/${diet.id}/correct`, { text: "Bob is vegan" });
    await part("dialog").press("Forget");
    await sees("Nothing was erased");
    await part(erased).sees("Bob is vegan");
    await loseReply("**/forget");
    await part("dialog").press("Forget");
    await sees("may or may not have been done");
    await part("dialog").press("Forget");
    await sees("It had been erased already");
    assert.deepEqual(await everything(), []);
  },
);
