"""An agent on Microsoft Agent Framework."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from typing import Any

from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes
from a2a.server.tasks import InMemoryTaskStore
from a2a.types import AgentCapabilities, AgentCard, AgentInterface
from agent_framework import Agent, BaseChatClient, ChatResponseUpdate, Content, Message
from agent_framework.a2a import A2AExecutor
from starlette.applications import Starlette

import script
from agents import listen, serve, url_of


async def updates(messages: Sequence[Message]) -> AsyncIterator[ChatResponseUpdate]:
    async for token in script.tokens([message.text for message in messages if message.role == "user"]):
        yield ChatResponseUpdate(role="assistant", contents=[Content.from_text(token)])


class ScriptedModel(BaseChatClient):
    def _inner_get_response(self, *, messages: Sequence[Message], stream: bool, **_: Any) -> Any:
        assert stream, "the executor is set to stream"
        return self._build_response_stream(updates(messages))


def card(url: str) -> AgentCard:
    """The interface names no version, so the SDK publishes this 1.0 endpoint as 0.3."""
    return AgentCard(
        name="echo",
        description="Repeats a word",
        version="1.0.0",
        supported_interfaces=[AgentInterface(url=url, protocol_binding="JSONRPC")],
        capabilities=AgentCapabilities(streaming=True),
        default_input_modes=["text"],
        default_output_modes=["text"],
    )


if __name__ == "__main__":
    listener = listen()
    agent_card = card(url_of(listener))
    handler = DefaultRequestHandler(
        agent_card=agent_card,
        task_store=InMemoryTaskStore(),
        agent_executor=A2AExecutor(Agent(client=ScriptedModel(), name="echo"), stream=True),
    )
    routes = [*create_agent_card_routes(agent_card), *create_jsonrpc_routes(handler, "/")]
    asyncio.run(serve(Starlette(routes=routes), listener))
