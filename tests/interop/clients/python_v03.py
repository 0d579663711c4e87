"""A client on the Python SDK 0.3, with its default timeouts."""

import asyncio
import ssl
from collections.abc import AsyncIterator
from uuid import uuid4

import httpx
from a2a.client import A2ACardResolver, ClientConfig, ClientEvent, ClientFactory
from a2a.types import (
    Message,
    PushNotificationConfig,
    TaskIdParams,
    TaskPushNotificationConfig,
    TaskQueryParams,
)
from a2a.utils.signing import create_signature_verifier
from jwt import PyJWK
from pydantic import BaseModel

from clients import Json, obey

# Sharing one saves loading the system's certificates for every command.
TLS = ssl.create_default_context()


def old_part(part: Json) -> Json:
    if "raw" in part:
        return {"file": {"bytes": part["raw"], "name": part["filename"], "mimeType": part["mediaType"]}}
    return part


def message(command: Json) -> Message:
    parts = [old_part(part) for part in command["parts"]]
    fields = {"messageId": str(uuid4()), "role": "user", "taskId": command.get("taskId"), "parts": parts}
    return Message.model_validate(fields)


def dump(event: ClientEvent | BaseModel) -> Json:
    model = (event[1] or event[0]) if isinstance(event, tuple) else event
    return model.model_dump(mode="json", exclude_none=True)


async def perform(command: Json) -> AsyncIterator[Json]:
    op, task_id = command["op"], command.get("taskId", "")
    webhooks = [PushNotificationConfig(**command["webhook"])] if "webhook" in command else []
    async with httpx.AsyncClient(verify=TLS, trust_env=False) as http:
        card = await A2ACardResolver(http, command["url"]).get_agent_card()
        http.headers["Authorization"] = f"Bearer {command['key']}"
        config = ClientConfig(
            streaming=op in ("stream", "subscribe"),
            polling=op == "start",
            httpx_client=http,
            push_notification_configs=webhooks,
        )
        client = ClientFactory(config).create(card)
        match op:
            case "send" | "start" | "stream":
                async for event in client.send_message(message(command)):
                    yield dump(event)
            case "subscribe":
                async for event in client.resubscribe(TaskIdParams(id=task_id)):
                    yield dump(event)
            case "get":
                yield dump(await client.get_task(TaskQueryParams(id=task_id)))
            case "cancel":
                yield dump(await client.cancel_task(TaskIdParams(id=task_id)))
            case "watch":
                webhook = TaskPushNotificationConfig(task_id=task_id, push_notification_config=webhooks[0])
                await client.set_task_callback(webhook)
            case "extended-card":
                yield dump(await client.get_card())
            case "verify-card":
                create_signature_verifier(lambda _kid, _jku: PyJWK(command["jwk"]), ["ES256"])(card)
            case _:
                raise ValueError(f"unknown op {op}")


if __name__ == "__main__":
    asyncio.run(obey(perform))
