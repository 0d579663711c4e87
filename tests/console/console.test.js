// The console in real Chromium, used as an operator would use it.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { after, test } from "node:test";
import { chromium } from "playwright-core";
import { READ_TOKEN, TOKEN, startWorld, until } from "./world.js";

/** @typedef {import("playwright-core").Page} Tab */

const FLOW = `
  [[flows.vote.stages]]
  branches = [{ agent = "a" }, { agent = "b" }, { agent = "c" }]
  reduce = { kind = "majority" }`;

const executablePath = process.env.CHROMIUM ?? execFileSync("which", ["chromium"], { encoding: "utf8" }).trim();
const browser = await chromium.launch({ executablePath });
after(() => browser.close());

/**
 * A test with a gateway of its own and a tab that is signed in. It fails on a script error or a breach of the policy.
 * @param {string} name
 * @param {(tab: Tab, world: Awaited<ReturnType<typeof startWorld>>) => Promise<void>} body
 */
function scenario(name, body) {
  test(name, async (context) => {
    const world = await startWorld(["a", "b", "c"], FLOW);
    context.after(world.stop);
    const tab = await browser.newPage({ baseURL: world.console });
    context.after(() => tab.close());
    tab.setDefaultTimeout(60_000);
    /** @type {string[]} */
    const faults = [];
    tab.on("pageerror", (error) => faults.push(String(error)));
    tab.on("console", (message) => /Content Security|Trusted/.test(message.text()) && faults.push(message.text()));
    await tab.goto(`#token=${TOKEN}`);
    await body(tab, world);
    assert.deepEqual(faults, []);
  });
}

/** Presses a button, and then the one in the dialog that asks whether to. @type {(tab: Tab, label: string, yes?: string) => Promise<void>} */
async function act(tab, label, yes = label) {
  await tab.getByRole("main").getByRole("button", { name: label }).click();
  await tab.getByRole("dialog").getByRole("button", { name: yes }).click();
  await tab.getByRole("dialog").waitFor({ state: "hidden" });
}

/** Waits until the page's heading says `text`. @type {(tab: Tab, text: string) => Promise<void>} */
const headed = (tab, text) => tab.getByRole("heading", { level: 1 }).filter({ hasText: text }).waitFor();

scenario("a stuck task is found, cancelled and erased", async (tab, { agents, send }) => {
  await headed(tab, "Overview");
  assert.ok(!tab.url().includes(TOKEN));
  const id = await send("a", "hello");
  await tab.goto("#/?idle=1s");
  await tab
    .getByRole("region", { name: "Needs attention" })
    .getByRole("link", { name: id.slice(-8) })
    .click();
  await tab.getByText("Waiting for the agent a").waitFor();

  await tab.getByRole("button", { name: "Cancel task" }).click();
  await tab.keyboard.press("Escape");
  assert.equal(agents.a.inState("CANCELED").length, 0);
  await act(tab, "Cancel task");
  await headed(tab, "canceled");
  assert.equal(agents.a.inState("CANCELED").length, 1);

  await act(tab, "Erase");
  await tab.getByText("No tasks yet").waitFor();
  await tab.goto(`#/tasks/${id}`);
  await tab.getByText("There is no such task").waitFor();
});

scenario("filters live in the URL, and cancel what they match", async (tab, { agents, send }) => {
  await tab.goto("#/tasks");
  await Promise.all(["a", "a", "b"].map((agent) => send(agent, "hello")));
  const rows = tab.locator("tbody tr", { hasText: "working" });
  await until(async () => (await rows.count()) === 3);
  await tab.getByLabel("Agent", { exact: true }).selectOption("a");
  await tab.waitForURL(/agent=a/);
  await tab.reload();
  await until(async () => (await rows.count()) === 2);

  await act(tab, "Cancel all that match", "Cancel them");
  await until(() => agents.a.inState("CANCELED").length === 2);
  assert.equal(agents.b.inState("WORKING").length, 1);
});

scenario("a fan-out is followed live to its votes", async (tab, { agents, send, log }) => {
  await tab.goto(`#/tasks/${await send("vote", "Refund order 42?")}`);
  const branches = tab.getByRole("region", { name: "Branches" });
  await branches.getByText("0 of 3 finished").waitFor();
  await agents.a.finish("approve");
  await branches.getByText("1 of 3 finished").waitFor();
  await agents.b.finish("decline");
  await branches.getByText("2 of 3 finished").waitFor();
  await agents.c.finish("approve");
  await branches.getByText("2 for the result, 1 against").waitFor();
  await headed(tab, "completed");

  assert.equal(await tab.getByText("decline").count(), 0);
  await tab.getByRole("button", { name: "Show payloads" }).click();
  await branches.getByRole("listitem").filter({ hasText: "disagreed" }).getByText("decline").waitFor();
  await until(() => log.some((line) => line.includes("audit") && line.includes("payloads=true")));
});

scenario("a changed card is read and approved", async (tab, { agents, card }) => {
  agents.b.claims = { description: "Also decides on returns." };
  await tab.getByRole("region", { name: "Needs attention" }).getByRole("link", { name: "b", exact: true }).click();
  await tab.getByText(/^-.*Decides on refunds/).waitFor();
  await tab.getByText(/^\+.*Also decides on returns/).waitFor();
  assert.equal((await card("b")).description, "Decides on refunds.");

  await act(tab, "Approve");
  await headed(tab, "active");
  assert.equal((await card("b")).description, "Also decides on returns.");
});

scenario("an agent is verified, quarantined and released, and a caller suspended", async (tab) => {
  await tab.goto("#/agents");
  await tab.getByRole("link", { name: "c", exact: true }).click();
  await act(tab, "Verify now");
  await tab.getByRole("row", { name: /interface:JSONRPC@1.0 verified/ }).waitFor();
  await act(tab, "Quarantine");
  await headed(tab, "quarantined");
  await act(tab, "Release");
  await headed(tab, "active");

  await tab.goto("#/callers");
  await act(tab, "Suspend");
  await tab.getByRole("row", { name: /acme suspended/ }).waitFor();
});

scenario("markup and terminal escapes show as text", async (tab, { agents, send }) => {
  const markup = `<img src=x onerror="alert(1)"><b>bold</b>`;
  const hostile = `${markup}\x1b[2J\u202e`;
  /** @param {string} region */
  const showsAsText = async (region, text = `${markup}\\u{1b}[2J\\u{202e}`) => {
    await tab.getByRole("region", { name: region, exact: true }).getByText(text).first().waitFor();
    assert.equal(await tab.locator("main img, main b").count(), 0);
  };
  agents.a.claims = { name: hostile, skills: [{ id: markup, name: hostile, description: hostile, tags: [] }] };
  await tab.goto("#/agents/a");
  await showsAsText("A changed card awaits approval", "<b>bold</b>");
  await act(tab, "Approve");
  await showsAsText("Card");
  await showsAsText("Claims", markup);

  await tab.goto(`#/tasks/${await send("a", hostile, markup)}`);
  await showsAsText("Details", markup);
  await tab.getByRole("button", { name: "Show payloads" }).click();
  await showsAsText("Payloads");
});

scenario("a departure leads to the task that showed it", async (tab, { agents, send }) => {
  const { url } = agents.a;
  agents.a.claims = { supportedInterfaces: [{ url, protocolBinding: "JSONRPC", protocolVersion: "0.3" }] };
  await tab.goto("#/agents/a");
  await act(tab, "Approve");
  await tab.getByText("JSONRPC 0.3", { exact: false }).first().waitFor();
  const id = await send("a", "hello");
  await agents.a.finish("done");
  const departures = tab.getByRole("region", { name: "Departures from A2A" });
  await departures.getByText("wrong-dialect").waitFor();
  await departures.getByRole("link", { name: id.slice(-8) }).click();
  await headed(tab, id.slice(-8));
});

scenario("numbers in payloads keep every digit", async (tab, { send }) => {
  await tab.goto(`#/tasks/${await send("a", `{ "data": { "order": 9007199254740993, "price": 1.10 } }`)}`);
  await tab.getByRole("button", { name: "Show payloads" }).click();
  await tab.getByText(/9007199254740993,\s+"price": 1\.10/).waitFor();
});

scenario("the keyboard alone finds a task by the partner's id", async (tab, { agents, send }) => {
  const id = await send("a", "hello");
  await until(() => agents.a.tasks.size);
  await headed(tab, "Overview");
  await tab.keyboard.press("/");
  await tab.keyboard.type(`${[...agents.a.tasks.keys()][0]}\n`);
  await headed(tab, "Tasks");
  await tab.getByRole("link", { name: id.slice(-8) }).waitFor();
  await tab.keyboard.press("j");
  await tab.keyboard.press("Enter");
  await headed(tab, id.slice(-8));
});

scenario("a wrong token, the read-only token and an outage are each explained", async (tab, { stop }) => {
  await tab.getByRole("button", { name: "Sign out" }).click();
  /** @param {string} token */
  const signIn = (token) =>
    tab
      .getByLabel("Admin token")
      .fill(token)
      .then(() => tab.keyboard.press("Enter"));
  await signIn("wrong");
  await tab.getByText("token is missing or wrong").waitFor();
  await signIn(READ_TOKEN);
  await headed(tab, "Overview");
  await tab.goto("#/agents/a");
  assert.ok(await tab.getByRole("button", { name: "Quarantine" }).isDisabled());

  await stop();
  await tab.getByText("The gateway does not answer").waitFor();
  await headed(tab, "active");
});
