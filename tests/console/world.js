// A gateway, and agents behind it whose tasks end when a test says so. Everything is on loopback.

import { spawn } from "node:child_process";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { mkdtemp, rm, writeFile } from "node:fs/promises";
import { createServer } from "node:http";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { json } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";

export const TOKEN = "admin-token-0123456789abcdef01234";
export const READ_TOKEN = "read-token-0123456789abcdef012345";
const API_KEY = "caller-key-0123456789abcdef012345";
const BINARY = process.env.GATEWAY ?? join(import.meta.dirname, "../../target/debug/a2a-gateway");

/** Waits until `condition` holds. @param {() => unknown} condition */
export async function until(condition) {
  for (const deadline = Date.now() + 60_000; !(await condition()); await sleep(50)) {
    if (Date.now() > deadline) throw new Error(`gave up waiting for ${condition}`);
  }
}

/** An A2A 1.0 agent that is polled. Its tasks work until `finish` or a cancel. */
export class Agent {
  /** @type {Map<string, { id: string, contextId: string, status: { state: string }, artifacts?: unknown[] }>} */
  tasks = new Map();
  /** @type {Record<string, unknown>} Laid over its card. */
  claims = {};
  url = "";
  server = createServer(async (request, response) => {
    const body = request.method === "GET" ? this.card() : this.answer(await json(request));
    response.setHeader("content-type", "application/json").end(JSON.stringify(body));
  });

  async start() {
    await once(this.server.listen(0, "127.0.0.1"), "listening");
    this.url = `http://127.0.0.1:${/** @type {import("node:net").AddressInfo} */ (this.server.address()).port}`;
  }

  card() {
    return {
      name: "Sample",
      description: "Decides on refunds.",
      version: "1.0.0",
      supportedInterfaces: [{ url: this.url, protocolBinding: "JSONRPC", protocolVersion: "1.0" }],
      capabilities: {},
      defaultInputModes: ["text/plain"],
      defaultOutputModes: ["text/plain"],
      skills: [{ id: "refund", name: "Refund", description: "Judges one refund.", tags: ["refunds"] }],
      ...this.claims,
    };
  }

  /** @param {any} call */
  answer({ id, method, params }) {
    const reply = { jsonrpc: "2.0", id };
    if (method === "SendMessage") {
      const task = { id: randomUUID(), contextId: randomUUID(), status: { state: "TASK_STATE_WORKING" } };
      this.tasks.set(task.id, task);
      return { ...reply, result: { task } };
    }
    if (!["GetTask", "CancelTask"].includes(method))
      return { ...reply, error: { code: -32004, message: "Unsupported" } };
    const task = this.tasks.get(params.id);
    if (!task) return { ...reply, error: { code: -32001, message: "Task not found" } };
    if (method === "CancelTask" && !task.artifacts) task.status.state = "TASK_STATE_CANCELED";
    return { ...reply, result: task };
  }

  /** @param {string} state */
  inState(state) {
    return [...this.tasks.values()].filter((task) => task.status.state === `TASK_STATE_${state}`);
  }

  /** Completes every working task with `text`, once there is one. @param {string} text */
  async finish(text) {
    await until(() => this.inState("WORKING").length);
    for (const task of this.inState("WORKING")) {
      task.artifacts = [{ artifactId: "result", parts: [{ text }] }];
      task.status.state = "TASK_STATE_COMPLETED";
    }
  }
}

/**
 * Starts an agent for each name, and a gateway in front of them.
 * @param {string[]} names
 * @param {string} more Further config.
 */
export async function startWorld(names, more) {
  const agents = Object.fromEntries(names.map((name) => [name, new Agent()]));
  await Promise.all(Object.values(agents).map((agent) => agent.start()));
  const dir = await mkdtemp(join(tmpdir(), "console-"));
  const config = `
    server.listen = "127.0.0.1:0"
    admin = { listen = "127.0.0.1:0", token = "${TOKEN}", read_token = "${READ_TOKEN}" }
    telemetry.log = "json"
    callers.acme = { api_key = "${API_KEY}", agents = ["*"] }
    ${names.map((name) => `agents.${name} = { url = "${agents[name].url}", refresh = "1s" }`).join("\n")}
    ${more}`;
  await writeFile(join(dir, "gateway.toml"), config);

  const gateway = spawn(BINARY, ["serve", "--config", join(dir, "gateway.toml")], {
    stdio: ["ignore", "ignore", "pipe"],
  });
  const ended = once(gateway, "exit");
  const stop = async () => {
    gateway.kill("SIGKILL");
    await ended;
    for (const { server } of Object.values(agents)) server.close().closeAllConnections();
    await rm(dir, { recursive: true, force: true });
  };
  /** @type {string[]} */
  const log = [];
  createInterface(gateway.stderr).on("line", (line) => log.push(line));
  const listening = () => log.find((line) => line.includes("admin_addr"));
  await until(() => listening() || gateway.exitCode !== null);
  if (!listening()) throw await stop().then(() => new Error(`the gateway did not start:\n${log.join("\n")}`));
  const { addr, admin_addr } = JSON.parse(listening() ?? "");
  await until(async () => (await fetch(`http://${admin_addr}/readyz`)).ok);

  /**
   * Starts a task, and gives its id. A `text` in braces is the JSON of a whole part.
   * @type {(agent: string, text: string, messageId?: string) => Promise<string>}
   */
  const send = async (agent, text, messageId = randomUUID()) => {
    const params = {
      message: { messageId, role: "ROLE_USER", parts: [] },
      configuration: { returnImmediately: true },
    };
    const part = text.startsWith("{") ? text : JSON.stringify({ text });
    const reply = await fetch(`http://${addr}/agents/${agent}`, {
      method: "POST",
      headers: { authorization: `Bearer ${API_KEY}`, "a2a-version": "1.0", "content-type": "application/json" },
      body: JSON.stringify({ jsonrpc: "2.0", id: 1, method: "SendMessage", params }).replace("[]", () => `[${part}]`),
    });
    return (await reply.json()).result.task.id;
  };
  /** @param {string} agent */
  const card = async (agent) => (await fetch(`http://${addr}/agents/${agent}/.well-known/agent-card.json`)).json();
  return { agents, console: `http://${admin_addr}/`, log, send, card, stop };
}
