// Mastra's `A2AAgent`, driven as __init__.py describes.
import { createInterface } from "node:readline";

import { A2AAgent } from "@mastra/core/a2a";

/** @param {{op: string, url: string, binding: "0.3" | "1.0", key: string, text: string}} command */
async function ask({ op, url, binding, key, text }) {
  const agent = new A2AAgent({
    url: `${url}/.well-known/agent-card.json`,
    protocolVersion: binding,
    headers: { Authorization: `Bearer ${key}` },
  });
  if (op === "send") return (await agent.generate(text)).text;
  const stream = await agent.stream(text);
  // The text is ready only once the stream has been read.
  for await (const chunk of stream.fullStream) void chunk;
  return stream.text;
}

for await (const line of createInterface({ input: process.stdin })) {
  try {
    console.log(JSON.stringify({ event: { text: await ask(JSON.parse(line)) } }));
    console.log(JSON.stringify({ done: true }));
  } catch (error) {
    console.log(JSON.stringify({ error: String(error) }));
  }
}
