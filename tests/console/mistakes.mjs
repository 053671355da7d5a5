// What an operator does by accident, on the fleet that `console.rs` has set up. usage: mistakes.mjs SIGN_IN_LINK

import assert from "node:assert/strict";
import { readFileSync, renameSync, writeFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { api, fill, follow, link, open, openFrozen, origin, page, press, runSteps, see } from "./driver.mjs";

const sends = async () => (await api("GET", "/calls?tool=send")).calls;
const button = (name) => page.getByRole("button", { name, exact: true }).first();
const field = (key) => page.locator(`[data-key="${key}"] > [name]`);
const mode = (name) => page.getByRole("radio", { name });
const json = page.getByLabel("As JSON");

let posts = 0;
page.on("request", (request) => (posts += request.method() === "POST"));

/**
 * Clicks, and then does so again at the same spot as soon as `outcome` shows: the worst moment, however fast the machine
 * is. The page's clock stands still between the two. Gives how many forms were sent.
 */
async function doubleClick(name, outcome, again) {
  await button(name).hover();
  let box;
  // A live refresh can replace the button while it is measured.
  while (!box) box = await button(name).boundingBox();
  const { x, y, width, height } = box;
  const click = () => page.mouse.click(x + width / 2, y + height / 2);
  const before = posts;
  await page.clock.pauseAt(await page.evaluate("Date.now() + 30_000"));
  await click();
  await outcome();
  await page.waitForLoadState();
  await page.clock.runFor(500);
  await (again ?? click)();
  await page.clock.resume();
  // A form that was sent has been counted by the time that the buttons work again.
  await page.locator("html[data-locked=false]").waitFor();
  return posts - before;
}

async function changeManifest(from, to) {
  const [file, { version }] = ["tools/send/toolkit.toml", await api("GET", "/tools/send")];
  writeFileSync("draft", readFileSync(file, "utf8").replace(from, to));
  renameSync("draft", file);
  while ((await api("GET", "/tools/send")).version === version) await sleep(20);
}

await runSteps({
  async "a double click decides on one call, though the next takes its place"() {
    await page.clock.install();
    await page.goto(link);
    const waiting = async () => (await api("GET", "/approvals")).calls.length;
    for (const n of [1, 2, 3, 4])
      await api("POST", "/tools/pay/calls", { arguments: { n } }, { prefer: "respond-async" });
    await open("/approvals");
    assert.equal(await doubleClick("Approve", () => see("Call approved")), 1);
    assert.equal(await doubleClick("Deny", () => see("Call denied")), 1);
    assert.equal(await waiting(), 2);
    await press("Approve");
    await see("Call approved");
    assert.equal(await waiting(), 1);
  },

  async "the second click of a pair that began on another page does nothing"() {
    await open("/approvals");
    await button("Approve").hover();
    const before = posts;
    await page.mouse.down({ clickCount: 2 });
    await page.mouse.up({ clickCount: 2 });
    await open("/approvals");
    assert.equal(posts, before);
  },

  async "approving arguments that are shown only in part asks first"() {
    const body = { arguments: { padding: "x".repeat(30_000), n: 500 } };
    const { id } = await api("POST", "/tools/pay/calls", body, { prefer: "respond-async" });
    await open("/approvals");
    await see("This is the start", "article");
    const asking = page.locator("article", { has: page.locator("form[data-confirm]") });
    assert.deepEqual(await asking.evaluateAll((all) => all.map((it) => it.id)), [id]);
    await api("POST", `/calls/${id}/deny`, {});
  },

  async "a double click on Run sends one write, and a later click another"() {
    await open("/tools/send");
    await field("to").fill("ann");
    assert.equal(await doubleClick("Run", () => see("Succeeded", "#outcome")), 1);
    assert.equal((await sends()).length, 1);
    const first = await page.locator("#details").getAttribute("href");
    const ended = () => page.locator(`#run:has(#details:not([href="${first}"])) #outcome .badge`).waitFor();
    assert.equal(await doubleClick("Run", ended, () => field("to").press("Control+Enter")), 1);
    assert.equal((await sends()).length, 2);
  },

  async "Run after a lost answer finds the write that was made"() {
    await open("/tools/send");
    await field("to").fill("bob");
    await page.route(
      "**/run",
      (route) => route.fetch({ headers: { ...route.request().headers(), origin } }).then(() => route.abort()),
      { times: 1 },
    );
    await press("Run");
    await see("The gateway did not answer");
    assert.equal((await sends()).length, 3);
    await press("Run");
    await see("Succeeded", "#outcome");
    assert.equal((await sends()).length, 3);
  },

  async "what was typed goes from the form to JSON and back, digit for digit"() {
    await open("/tools/send");
    await field("to").fill('a "b"\nc');
    await field("n").fill("12345678901234567890");
    await field("tags").fill("[1.50]");
    await field("urgent").selectOption("false");
    await mode("JSON").click();
    const typed = '{"to":"a \\"b\\"\\nc","n":12345678901234567890,"tags":[1.50],"how":{"urgent":false}}';
    assert.equal((await json.inputValue()).replace(/\n *|(?<=:) /g, ""), typed);
    await press("Run");
    await see(`got ${typed}`, "#outcome");

    const edited = '{"n":98765432109876543210,"tags":[2.50]}';
    await json.fill(edited);
    await mode("Form").click();
    assert.deepEqual([await field("to").inputValue(), await field("urgent").inputValue()], ["", ""]);
    await press("Run");
    await see(`got ${edited}`, "#outcome");
  },

  async "what the other mode cannot hold stays where it is"() {
    await field("n").fill("three");
    await mode("JSON").click();
    await see("`n` is not JSON", "#problem");
    assert.ok(await mode("Form").isChecked());
    await field("n").fill("3");
    await mode("JSON").click();
    const misfits = [
      '{"cc":1}',
      '{"to":""}',
      '{"to":null}',
      '{"to":"\\r"}',
      '{"how":{}}',
      '{"how":{"urgent":1}}',
      "[]",
      "1",
      "{",
    ];
    for (const misfit of misfits) {
      await json.fill(misfit);
      await mode("Form").click();
      await page.locator("#problem").waitFor();
      assert.deepEqual([await mode("JSON").isChecked(), await json.inputValue()], [true, misfit]);
    }
  },

  async "options are saved from either mode, and never over a later change"() {
    await api("PUT", "/agents/ann", { tools: ["send"] });
    const options = async () => (await api("GET", "/agents/ann")).options;
    await open("/agents/ann/options/send");
    await field("from").fill("me");
    await mode("JSON").click();
    await press("Save");
    await see("Saved");
    assert.deepEqual(await options(), { send: { from: "me" } });
    await follow("Options of send");
    await api("PUT", "/agents/ann", { tools: ["send"], options: { send: { from: "you" } } });
    await press("Save");
    await see("has changed since it was read");
    assert.deepEqual(await options(), { send: { from: "you" } });
  },

  async "an older page restores no rights, and does not act on another agent of that name"() {
    await api("PUT", "/agents/ann", { tools: ["send", "pay"], manages_connections: true });
    await open("/agents/ann");
    await api("PUT", "/agents/ann", { tools: ["send"] });
    await fill("Display name", "Ann");
    await press("Save");
    await see("has changed since it was read");
    assert.equal(await page.getByLabel("Display name").inputValue(), "Ann");
    const { tools, manages_connections } = await api("GET", "/agents/ann");
    assert.deepEqual([tools, manages_connections], [["send"], false]);

    await api("DELETE", "/agents/ann");
    await api("PUT", "/agents/ann", { tenant: "other" });
    await press("Delete");
    await see("is no longer the agent");
    await press("New key");
    await press("Create key");
    await see("is no longer the agent", "dialog");
    assert.deepEqual((await api("GET", "/agents/ann")).keys, []);
  },

  async "a page does not run a tool whose fields or effect have changed"() {
    const before = (await sends()).length;
    for (const [from, to, shown] of [
      ["properties.to ", "properties.recipient ", "Form"],
      ["properties.n ", "properties.count ", "JSON"],
      ['effect = "write"', 'effect = "idempotent"', "Form"],
    ]) {
      await open("/tools/send");
      await page.locator("[data-control=text] textarea").fill("cy");
      await mode(shown).click();
      await changeManifest(from, to);
      await press("Run");
      await see("The tool has changed");
    }
    assert.equal((await sends()).length, before);
  },

  async "an older page does not lift a later pause"() {
    await api("POST", "/tools/pay/pause");
    await openFrozen("/tools/pay");
    await api("POST", "/tools/pay/resume");
    await api("POST", "/tools/pay/pause", { reason: "an incident" });
    await press("Resume");
    await see("paused anew");
    await page.reload();
    await see("an incident");
    await press("Resume");
    await see("Tool resumed");
  },

  async "a call shows that it was run again, and an older page cannot repeat that"() {
    const { id } = await api("POST", "/tools/send/calls", {});
    const before = (await sends()).length;
    await open(`/calls/${id}`);
    const rerun = await api("POST", `/calls/${id}/rerun`);
    await press("Run again");
    await see(`has run this call again meanwhile, as call ${rerun.id}`);
    await page.reload();
    await see(rerun.id, "#reruns");
    assert.equal(await doubleClick("Run again", () => see("This is the new call")), 1);
    await open(`/calls/${id}`);
    await see("run again, 2 times", "#reruns");
    assert.equal((await sends()).length, before + 2);
  },

  async "a new connection is for the user that was searched for"() {
    await api("PUT", "/agents/bob", { tenant: "acme" });
    await open("/connections?tenant=acme&user_id=ann");
    await press("New connection");
    await page.locator("dialog").getByLabel("Toolkit").fill("send");
    await page.locator("dialog [name=token]").fill("a-secret-token");
    const user = page.locator("dialog [name=user_id]");
    assert.equal(await user.inputValue(), "ann");
    await user.fill(" ");
    await press("Store token");
    await see("only spaces");
    await user.fill("ann");
    await press("Store token");
    await see("Saved");
    const { connections } = await api("GET", "/connections", undefined, { "toolfleet-tenant": "acme" });
    assert.deepEqual(
      connections.map((it) => it.user_id),
      ["ann"],
    );
  },

  async "what was typed outlasts the session"() {
    await open("/tools/send");
    await field("recipient").fill("a long letter");
    await page.context().clearCookies();
    await page.locator("#stale").waitFor();
    assert.equal(await field("recipient").inputValue(), "a long letter");
  },
});
