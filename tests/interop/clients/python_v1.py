"""A client on the Python SDK 1.x, with its default timeouts."""

import asyncio
import ssl
from collections.abc import AsyncIterator
from uuid import uuid4

import grpc
import httpx
from a2a.client import A2ACardResolver, ClientCallContext, ClientConfig, ClientFactory
from a2a.types import (
    CancelTaskRequest,
    GetExtendedAgentCardRequest,
    GetTaskRequest,
    ListTasksRequest,
    SendMessageRequest,
    SubscribeToTaskRequest,
    TaskPushNotificationConfig,
)
from a2a.utils.signing import create_signature_verifier
from google.protobuf.json_format import MessageToDict, ParseDict
from jwt import PyJWK

from clients import Json, obey

# Sharing one saves loading the system's certificates for every command.
TLS = ssl.create_default_context()


def send_request(command: Json) -> SendMessageRequest:
    message = {
        "messageId": str(uuid4()),
        "role": "ROLE_USER",
        "taskId": command.get("taskId"),
        "parts": command["parts"],
    }
    configuration = {"taskPushNotificationConfig": command.get("webhook")}
    request = SendMessageRequest()
    ParseDict({"message": message, "configuration": configuration}, request)
    return request


async def perform(command: Json) -> AsyncIterator[Json]:
    op, task_id = command["op"], command.get("taskId", "")
    context = ClientCallContext(service_parameters={"Authorization": f"Bearer {command['key']}"})
    async with httpx.AsyncClient(verify=TLS, trust_env=False) as http:
        card = await A2ACardResolver(http, command["url"]).get_agent_card()
        config = ClientConfig(
            streaming=op in ("stream", "subscribe"),
            polling=op == "start",
            httpx_client=http,
            grpc_channel_factory=lambda url: grpc.aio.insecure_channel(url, [("grpc.enable_http_proxy", 0)]),
            supported_protocol_bindings=[command["binding"]],
        )
        async with ClientFactory(config).create(card) as client:
            match op:
                case "send" | "start" | "stream":
                    async for event in client.send_message(send_request(command), context=context):
                        yield MessageToDict(event)
                case "subscribe":
                    async for event in client.subscribe(SubscribeToTaskRequest(id=task_id), context=context):
                        yield MessageToDict(event)
                case "get":
                    task = await client.get_task(GetTaskRequest(id=task_id), context=context)
                    yield {"task": MessageToDict(task)}
                case "cancel":
                    task = await client.cancel_task(CancelTaskRequest(id=task_id), context=context)
                    yield {"task": MessageToDict(task)}
                case "list":
                    for task in (await client.list_tasks(ListTasksRequest(), context=context)).tasks:
                        yield {"task": MessageToDict(task)}
                case "watch":
                    webhook = TaskPushNotificationConfig(task_id=task_id, **command["webhook"])
                    await client.create_task_push_notification_config(webhook, context=context)
                case "extended-card":
                    request = GetExtendedAgentCardRequest()
                    yield MessageToDict(await client.get_extended_agent_card(request, context=context))
                case "verify-card":
                    create_signature_verifier(lambda _kid, _jku: PyJWK(command["jwk"]), ["ES256"])(card)
                case _:
                    raise ValueError(f"unknown op {op}")


if __name__ == "__main__":
    asyncio.run(obey(perform))
