// A client on the JavaScript SDK 1.x. __init__.py describes the commands that it obeys.

import { randomUUID } from "node:crypto";
import { createInterface } from "node:readline";
import {
  AgentCard,
  ListTasksRequest,
  Message,
  SendMessageRequest,
  StreamResponse,
  Task,
  TaskPushNotificationConfig,
  verifyAgentCardSignature,
} from "@a2a-js/sdk";
import {
  ClientFactory,
  DefaultAgentCardResolver,
  JsonRpcTransportFactory,
  RestTransportFactory,
} from "@a2a-js/sdk/client";
import { GrpcTransportFactory } from "@a2a-js/sdk/client/grpc";

const TRANSPORTS = [new JsonRpcTransportFactory(), new RestTransportFactory(), new GrpcTransportFactory()];

// The SDK reports each signature that it passes over, and stdout is for events.
console.debug = console.error;

/** @param {Record<string, any>} command */
async function* perform({ op, url, binding, key, parts, taskId, webhook, jwk }) {
  const card = await new DefaultAgentCardResolver().resolve(`${url}/`);
  const transports = TRANSPORTS.filter(({ protocolName }) => protocolName === binding);
  const client = await new ClientFactory({ transports }).createFromAgentCard(card);
  const options = { serviceParameters: { Authorization: `Bearer ${key}` } };
  const task = { tenant: "", id: taskId };
  const request = SendMessageRequest.fromJSON({
    message: { messageId: randomUUID(), role: "ROLE_USER", taskId, parts },
    configuration: { returnImmediately: op === "start", taskPushNotificationConfig: webhook },
  });
  switch (op) {
    case "send":
    case "start": {
      const result = await client.sendMessage(request, options);
      yield "messageId" in result ? { message: Message.toJSON(result) } : { task: Task.toJSON(result) };
      break;
    }
    case "stream":
      for await (const event of client.sendMessageStream(request, options)) yield StreamResponse.toJSON(event);
      break;
    case "subscribe":
      for await (const event of client.resubscribeTask(task, options)) yield StreamResponse.toJSON(event);
      break;
    case "get":
      yield { task: Task.toJSON(await client.getTask(task, options)) };
      break;
    case "cancel":
      yield { task: Task.toJSON(await client.cancelTask({ ...task, metadata: undefined }, options)) };
      break;
    case "list": {
      const { tasks } = await client.listTasks(ListTasksRequest.fromJSON({}), options);
      yield* tasks.map((listed) => ({ task: Task.toJSON(listed) }));
      break;
    }
    case "watch":
      await client.createTaskPushNotificationConfig(
        TaskPushNotificationConfig.fromJSON({ taskId, ...webhook }),
        options,
      );
      break;
    case "extended-card":
      yield AgentCard.toJSON(await client.getAgentCard(options));
      break;
    case "verify-card":
      await verifyAgentCardSignature(async () => jwk)(card);
      break;
    default:
      throw new Error(`unknown op ${op}`);
  }
}

for await (const line of createInterface({ input: process.stdin })) {
  try {
    for await (const event of perform(JSON.parse(line))) console.log(JSON.stringify({ event }));
    console.log(JSON.stringify({ done: true }));
  } catch (error) {
    console.log(JSON.stringify({ error: String(error) }));
  }
}
