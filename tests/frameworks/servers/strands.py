"""A Strands agent. With `--compliant` its tokens are chunks of an artifact, and else status messages."""

import asyncio
import sys
from collections.abc import AsyncIterator
from typing import Any, NoReturn

from strands import Agent
from strands.models import Model
from strands.multiagent.a2a import A2AServer
from strands.types.content import Messages
from strands.types.streaming import StreamEvent

import script
from agents import listen, serve, url_of


class ScriptedModel(Model):
    async def stream(self, messages: Messages, *args: Any, **options: Any) -> AsyncIterator[StreamEvent]:
        turns = [message["content"][0]["text"] for message in messages if message["role"] == "user"]
        yield {"messageStart": {"role": "assistant"}}
        yield {"contentBlockStart": {"start": {}}}
        async for token in script.tokens(turns):
            yield {"contentBlockDelta": {"delta": {"text": token}}}
        yield {"contentBlockStop": {}}
        yield {"messageStop": {"stopReason": "end_turn"}}

    def get_config(self) -> dict[str, Any]:
        return {}

    def unused(self, *args: Any, **options: Any) -> NoReturn:
        raise NotImplementedError("the agent only streams text")

    update_config = structured_output = unused


def agent_for(_context_id: str) -> Agent:
    return Agent(model=ScriptedModel(), name="echo", description="Repeats a word", callback_handler=None)


if __name__ == "__main__":
    listener = listen()
    server = A2AServer(
        agent_factory=agent_for,
        http_url=url_of(listener),
        enable_a2a_compliant_streaming="--compliant" in sys.argv,
    )
    asyncio.run(serve(server.to_starlette_app(), listener))
