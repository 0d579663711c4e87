"""An Agno agent in AgentOS."""

import asyncio
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Any, NoReturn

from agno.agent import Agent
from agno.db.in_memory import InMemoryDb
from agno.models.base import Model
from agno.models.message import Message
from agno.models.response import ModelResponse
from agno.os import AgentOS

import script
from agents import listen, serve


def turns(messages: list[Message]) -> list[str]:
    return [str(message.content) for message in messages if message.role == "user"]


@dataclass
class ScriptedModel(Model):
    id: str = "scripted"

    async def ainvoke(self, *args: Any, **options: Any) -> ModelResponse:
        return ModelResponse(role="assistant", content=await script.whole(turns(options["messages"])))

    async def ainvoke_stream(self, *args: Any, **options: Any) -> AsyncIterator[ModelResponse]:
        async for token in script.tokens(turns(options["messages"])):
            yield ModelResponse(role="assistant", content=token)

    def unused(self, *args: Any, **options: Any) -> NoReturn:
        raise NotImplementedError("AgentOS calls only the asynchronous methods")

    invoke = invoke_stream = _parse_provider_response = _parse_provider_response_delta = unused


if __name__ == "__main__":
    agent = Agent(
        id="echo",
        name="echo",
        description="Repeats a word",
        model=ScriptedModel(),
        db=InMemoryDb(),
        add_history_to_context=True,
        telemetry=False,
    )
    app = AgentOS(agents=[agent], a2a_interface=True, telemetry=False).get_app()
    asyncio.run(serve(app, listen(), "/a2a/agents/echo"))
