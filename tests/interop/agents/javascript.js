// An agent on the JavaScript SDK 1.x, on JSON-RPC, HTTP+JSON and gRPC. __init__.py lists what it does.

import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import { promisify } from "node:util";
import { AgentCard, Message, Part, Task, TaskArtifactUpdateEvent, TaskStatusUpdateEvent } from "@a2a-js/sdk";
import { AgentEvent, DefaultRequestHandler, InMemoryTaskStore } from "@a2a-js/sdk/server";
import { UserBuilder, agentCardHandler, jsonRpcHandler, restHandler } from "@a2a-js/sdk/server/express";
import { A2AService, UserBuilder as GrpcUserBuilder, grpcService } from "@a2a-js/sdk/server/grpc";
import { Server, ServerCredentials } from "@grpc/grpc-js";
import express from "express";

/** @import { AddressInfo } from "node:net" */
/** @import { AgentExecutor, ExecutionEventBus } from "@a2a-js/sdk/server" */
/** @typedef {{ taskId: string, contextId: string }} Ids */

const MODES = ["text/plain", "application/json", "application/octet-stream"];
const SILENCE_MS = 6000;

/** @type {Map<string, { ids: Ids, text: string, release?: (value: unknown) => void }>} */
const live = new Map();

/** @param {string} text */
const saying = (text) => ({ messageId: randomUUID(), role: "ROLE_AGENT", parts: [{ text }] });

/** @type {(bus: ExecutionEventBus, ids: Ids, state: string, message?: object) => void} */
function setState(bus, ids, state, message) {
  const status = { state: `TASK_STATE_${state}`, message, timestamp: new Date().toISOString() };
  bus.publish(AgentEvent.statusUpdate(TaskStatusUpdateEvent.fromJSON({ ...ids, status })));
}

/** @type {(bus: ExecutionEventBus, ids: Ids, parts: unknown[], flags?: object) => void} */
function addArtifact(bus, ids, parts, flags) {
  const artifact = { artifactId: "result", parts };
  bus.publish(AgentEvent.artifactUpdate(TaskArtifactUpdateEvent.fromJSON({ ...ids, ...flags, artifact })));
}

/** @type {AgentExecutor} */
const executor = {
  async execute({ taskId, contextId, task, userMessage }, bus) {
    const ids = { taskId, contextId };
    const first = userMessage.parts[0].content;
    const text = first?.$case === "text" ? first.value : "";
    const [verb, ...words] = text.split(" ");
    if (verb === "reply") {
      bus.publish(AgentEvent.message(Message.fromJSON({ ...saying(words.join(" ")), contextId })));
      return;
    }
    const fresh = Task.fromJSON({ id: taskId, contextId, status: { state: "TASK_STATE_SUBMITTED" } });
    bus.publish(AgentEvent.task(task ?? { ...fresh, history: [userMessage] }));
    live.set(taskId, { ids, text });
    setState(bus, ids, "WORKING");
    switch (verb) {
      case "ask":
        return setState(bus, ids, "INPUT_REQUIRED", saying("Which order?"));
      case "wait":
        await new Promise((release) => live.set(taskId, { ids, text, release }));
        return;
      case "chunks":
        words.forEach((word, n) =>
          addArtifact(bus, ids, [{ text: word }], { append: n > 0, lastChunk: n === words.length - 1 }),
        );
        break;
      case "echo":
      case "slow":
        await sleep(verb === "slow" ? SILENCE_MS : 0);
        addArtifact(bus, ids, userMessage.parts.map(Part.toJSON));
        break;
      default:
        addArtifact(bus, ids, [{ data: JSON.parse(process.argv[2]) }]);
    }
    setState(bus, ids, "COMPLETED");
  },

  async cancelTask(taskId, bus) {
    const task = live.get(taskId);
    if (!task) return;
    console.log("canceled", task.text);
    setState(bus, task.ids, "CANCELED");
    task.release?.(undefined);
  },
};

/** @param {object[]} supportedInterfaces */
const card = (supportedInterfaces) =>
  AgentCard.fromJSON({
    name: "JavaScript agent",
    description: "Does what the first word of the message says.",
    version: "1.0.0",
    supportedInterfaces,
    capabilities: { streaming: true, pushNotifications: true },
    defaultInputModes: MODES,
    defaultOutputModes: MODES,
    skills: [{ id: "obey", name: "Obey", description: "Echoes, asks or waits.", tags: ["test"] }],
  });

const app = express();
const listener = app.listen(0, "127.0.0.1");
await once(listener, "listening");
const base = `http://127.0.0.1:${/** @type {AddressInfo} */ (listener.address()).port}`;
const grpc = new Server();
const grpcPort = await promisify(grpc.bindAsync.bind(grpc))("127.0.0.1:0", ServerCredentials.createInsecure());

const addresses = { JSONRPC: `${base}/rpc`, "HTTP+JSON": `${base}/rest`, GRPC: `127.0.0.1:${grpcPort}` };
const interfaces = Object.entries(addresses).map(([protocolBinding, url]) => ({
  url,
  protocolBinding,
  protocolVersion: "1.0",
}));
const requestHandler = new DefaultRequestHandler(card(interfaces), new InMemoryTaskStore(), executor);

grpc.addService(A2AService, grpcService({ requestHandler, userBuilder: GrpcUserBuilder.noAuthentication }));
app.use("/rpc", jsonRpcHandler({ requestHandler, userBuilder: UserBuilder.noAuthentication }));
app.use("/rest", restHandler({ requestHandler, userBuilder: UserBuilder.noAuthentication }));
app.use("/.well-known/agent-card.json", agentCardHandler({ agentCardProvider: requestHandler }));
app.get("/:binding/.well-known/agent-card.json", (request, response) => {
  const offered = interfaces.filter(({ protocolBinding }) => protocolBinding === request.params.binding);
  response.json(AgentCard.toJSON(card(offered)));
});
console.log(base);
