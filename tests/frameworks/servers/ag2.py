"""An AG2 agent."""

import asyncio
from collections.abc import Sequence
from typing import Any

from ag2 import Agent, Context
from ag2.a2a import A2AServer
from ag2.events import BaseEvent, ModelMessage, ModelMessageChunk, ModelRequest, ModelResponse, TextInput
from ag2.testing import TestClient, TestConfig

import script
from agents import listen, serve, url_of


class ScriptedModel(TestClient):
    async def __call__(self, messages: Sequence[BaseEvent], context: Context, **_: Any) -> ModelResponse:
        parts = [part for message in messages if isinstance(message, ModelRequest) for part in message.parts]
        text = ""
        async for token in script.tokens([part.content for part in parts if isinstance(part, TextInput)]):
            text += token
            await context.send(ModelMessageChunk(token))
        message = ModelMessage(text)
        await context.send(message)
        return ModelResponse(message)


class ScriptedConfig(TestConfig):
    def create(self) -> ScriptedModel:
        return ScriptedModel()


if __name__ == "__main__":
    listener = listen()
    server = A2AServer(Agent("echo", prompt="Repeats a word", config=ScriptedConfig()))
    asyncio.run(serve(server.build_jsonrpc(url=url_of(listener)), listener))
