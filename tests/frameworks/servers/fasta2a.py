"""A Pydantic AI agent, served by fasta2a."""

import asyncio
from collections.abc import AsyncIterator

from fasta2a.pydantic_ai import agent_to_a2a
from pydantic_ai import Agent
from pydantic_ai.messages import ModelMessage, ModelResponse, TextPart, UserPromptPart
from pydantic_ai.models.function import AgentInfo, FunctionModel

import script
from agents import listen, serve, url_of


def turns(messages: list[ModelMessage]) -> list[str]:
    prompts = [part for message in messages for part in message.parts if isinstance(part, UserPromptPart)]
    return ["".join(map(str, prompt.content)) for prompt in prompts]


async def respond(messages: list[ModelMessage], _: AgentInfo) -> ModelResponse:
    return ModelResponse(parts=[TextPart(await script.whole(turns(messages)))])


def stream(messages: list[ModelMessage], _: AgentInfo) -> AsyncIterator[str]:
    return script.tokens(turns(messages))


if __name__ == "__main__":
    listener = listen()
    agent = Agent(FunctionModel(respond, stream_function=stream), name="echo")
    asyncio.run(serve(agent_to_a2a(agent, url=url_of(listener), description="Repeats a word"), listener))
