// An answer reaches the question that it was meant for, once, and the page says what came of it.

import assert from "node:assert/strict";
import { api, browse, reaches, start, until } from "./browser.mjs";

const waiting = async (name, nodes) => (await reaches(await start(name, nodes), "waiting")).id;
const approval = (name) => waiting(name, { ask: { approval: `Go on with ${name}?` } });
const statusOf = async (id) => (await api(`runs/${id}`)).status;

await browse("inbox", async ({ page, go, refresh, loseReply, onPhone, sees, lacks, the, press, part }) => {
  const card = (text) => part(`article:has-text("${text}")`);
  const centreOf = async (control) => {
    const { x, y, width, height } = await control.boundingBox();
    return [x + width / 2, y + height / 2];
  };

  // A colleague answers the first of two approvals just before the click.
  const [first, second, third, fourth] = [
    await approval("first"),
    await approval("second"),
    await approval("third"),
    await approval("fourth"),
  ];
  await refresh();
  await sees("Go on with fourth?");
  const aim = await centreOf(card("with first").the("button", "Approve"));
  const below = await centreOf(card("with second").the("button", "Approve"));
  await page.mouse.move(...aim);
  await api(`runs/${first}/nodes/ask/approve`, {});
  await refresh();
  await sees("first › ask no longer waits");
  await page.mouse.click(...aim);
  assert.deepEqual(await centreOf(card("with second").the("button", "Approve")), below);

  // The person's own answer does move the next card up. A click that meets it as it arrives does nothing.
  await page.evaluate(([x, y]) => {
    const click = () => document.elementFromPoint(x, y).dispatchEvent(new MouseEvent("click", { detail: 1 }));
    new MutationObserver(click).observe(document.querySelector(".cards"), { childList: true });
  }, below);
  await card("with second").press("Approve");
  await sees("The page changed just as you pressed");
  assert.deepEqual([await statusOf(second), await statusOf(third)], ["succeeded", "waiting"]);

  // A card that is still shown has been answered the other way. One that has stood still takes a click.
  await page.reload();
  await sees("Go on with fourth?");
  await page.route("**/v1/approvals*", () => {});
  await api(`runs/${fourth}/nodes/ask/reject`, {});
  await card("with fourth").the("button", "Approve").click();
  await sees("had already answered ask, so this changed nothing");
  await card("with third").the("button", "Approve").click();
  await sees("Approved ask");
  await page.unrouteAll({ behavior: "ignoreErrors" });

  // Three runs of one agent ask the same thing at once.
  const asked = {};
  for (const name of ["ann", "bob", "cy"]) {
    const request = {
      agent: "helper",
      inputs: { prompt: `Paint for ${name}` },
      memory: { scope: `acme:${name}` },
    };
    asked[name] = (await reaches((await api("runs", request)).id, "waiting")).id;
  }
  await page.reload();
  for (const [name, id] of Object.entries(asked)) {
    for (const text of ["helper", "local", `acme:${name}`, `Paint for ${name}`])
      await card(id.slice(-8)).sees(text);
  }

  // An empty answer is refused, and what is typed outlives a change of page or of step.
  await card("for ann").the("textbox", "Your answer").fill(" ");
  await card("for ann").press("Answer");
  await sees("Write an answer first");
  assert.equal(await statusOf(asked.ann), "waiting");
  await card("for ann").the("textbox", "Your answer").fill("Re");
  await go(`runs/${asked.ann}`);
  await the("button", "Step 1").click();
  await the("heading", "step1").waitFor();
  await the("textbox", "Your answer").press("End");
  await page.keyboard.type("d");
  await the("button", "Close the node").click();
  await press("Answer");
  assert.equal((await reaches(asked.ann, "succeeded")).nodes.step1.items[0].output.data, "Red");

  // Text is also kept if a colleague answers first. On a phone, the question comes before the graph.
  await onPhone(async (isInSight) => {
    await go(`runs/${asked.bob}`);
    await sees("acme:bob");
    await isInSight(the("button", "Answer"));
  });
  await the("textbox", "Your answer").fill("Green");
  await api(`runs/${asked.bob}/nodes/step1[0]/approve`, { data: "Blue" });
  await sees("What you typed was not sent");
  assert.equal(await the("textbox", "Your answer").inputValue(), "Green");
  await api(`runs/${asked.cy}/cancel`, {});

  // A call's arguments are corrected. A long id is shown and sent unchanged.
  const clerk = (await api("runs", { agent: "clerk", inputs: { prompt: "Refund it" } })).id;
  await go(`runs/${clerk}`);
  const args = the("textbox", "Arguments");
  const askedFor = await args.inputValue();
  assert.match(askedFor, /"order": 12345678901234567891,/);
  for (const [wrong, cause] of [
    ["", "is not JSON"],
    ["null", "must be an object"],
    [askedFor.replace("84.5", '"ten"'), "does not fit its schema"],
  ]) {
    await args.fill(wrong);
    await press("Approve");
    await sees(cause);
  }
  await args.fill(askedFor.replace("84.5", "10"));
  await press("Approve");
  await sees("with your arguments");
  await reaches(clerk, "succeeded");
  await part("summary:has-text('refund')").sees('"amount":10');

  // A write is sent again, and ends in doubt again.
  const refund = await waiting("refund", { refund: { tool: "pay" } });
  const doubt = async () => (await api(`runs/${refund}`)).nodes.refund.wait?.attempt;
  await go("inbox");
  await press("Send it again");
  await sees("Sent refund again, and it is in doubt again");
  await sees("attempt 2 ended in doubt");
  await lacks("Approved");

  // The reply to that is lost, and the card is stale. A second press must not pay once more.
  await page.route("**/v1/approvals*", () => {});
  await loseReply("**/resend");
  await press("Send it again");
  await sees("may or may not have been done");
  await until(async () => (await doubt()) === 3);
  await press("Send it again");
  await sees("so nothing was sent");
  await page.unrouteAll({ behavior: "ignoreErrors" });
  await page.reload();
  await press("Send it again");
  await sees("Sent refund again, and it went through");
});
