// A Mastra agent with memory, served by Hono.
import { ReadableStream } from "node:stream/web";

import { serve } from "@hono/node-server";
import { Mastra } from "@mastra/core";
import { Agent } from "@mastra/core/agent";
import { InMemoryStore } from "@mastra/core/storage";
import { MastraServer } from "@mastra/hono";
import { Memory } from "@mastra/memory";
import { InMemoryTaskStore } from "@mastra/server/a2a/store";
import { Hono } from "hono";

import { tokens } from "./script.js";

/** @typedef {{prompt: {role: string, content: {text?: string}[]}[], abortSignal?: AbortSignal}} Call */

const FINISH = { finishReason: "stop", usage: { inputTokens: 1, outputTokens: 1, totalTokens: 2 } };

/** @param {Call} call */
function answer({ prompt, abortSignal }) {
  const turns = prompt.filter(({ role }) => role === "user").map(({ content }) => content[0].text ?? "");
  return tokens(turns, abortSignal);
}

/** @param {Call} call */
async function* chunks(call) {
  yield { type: "stream-start", warnings: [] };
  yield { type: "text-start", id: "answer" };
  for await (const delta of answer(call)) yield { type: "text-delta", id: "answer", delta };
  yield { type: "text-end", id: "answer" };
  yield { type: "finish", ...FINISH };
}

/** @type {any} The AI SDK's LanguageModelV2, whose type Mastra does not export. */
const model = {
  specificationVersion: "v2",
  provider: "test",
  modelId: "scripted",
  supportedUrls: {},
  /** @param {Call} call */
  async doGenerate(call) {
    let text = "";
    for await (const token of answer(call)) text += token;
    return { content: [{ type: "text", text }], warnings: [], ...FINISH };
  },
  /** @param {Call} call */
  async doStream(call) {
    return { stream: ReadableStream.from(chunks(call)) };
  },
};

const echo = new Agent({ id: "echo", name: "echo", instructions: "Repeats a word", model, memory: new Memory() });
const mastra = new Mastra({ storage: new InMemoryStore(), agents: { echo } });
const app = new Hono();
await new MastraServer({ app, mastra, taskStore: new InMemoryTaskStore() }).init();
serve({ fetch: app.fetch, hostname: "127.0.0.1", port: 0 }, ({ port }) => {
  console.log(`http://127.0.0.1:${port}/api/.well-known/echo/agent-card.json`);
});
