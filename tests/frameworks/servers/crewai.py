"""A CrewAI agent."""

import asyncio
import re
from typing import Any

from a2a.server.agent_execution import AgentExecutor, RequestContext
from a2a.server.apps import A2AStarletteApplication
from a2a.server.events import EventQueue
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.tasks import InMemoryTaskStore
from crewai import Agent, BaseLLM
from crewai.a2a import A2AServerConfig
from crewai.a2a.utils import task

import script
from agents import listen, serve, url_of


class ScriptedModel(BaseLLM):
    def call(self, messages: Any, *args: Any, **options: Any) -> str:
        return asyncio.run(self.acall(messages))

    async def acall(self, messages: Any, *args: Any, **options: Any) -> str:
        prompt = "\n".join(message["content"] for message in messages if message["role"] == "user")
        answer = await script.whole(re.findall("Current Task: (.*)", prompt))
        return f"Thought: I know this.\nFinal Answer: {answer}"

    def supports_function_calling(self) -> bool:
        return False


class Executor(AgentExecutor):
    def __init__(self, agent: Agent) -> None:
        self.agent = agent

    async def execute(self, context: RequestContext, event_queue: EventQueue) -> None:
        await task.execute(self.agent, context, event_queue)

    async def cancel(self, context: RequestContext, event_queue: EventQueue) -> None:
        await task.cancel(context, event_queue)


if __name__ == "__main__":
    listener = listen()
    url = url_of(listener)
    agent = Agent(
        role="echo",
        goal="Repeats a word",
        backstory="A test",
        llm=ScriptedModel(model="scripted"),
        a2a=A2AServerConfig(url=url),
        max_retry_limit=0,
    )
    card = agent.to_agent_card(url)  # type: ignore[attr-defined]  # CrewAI adds it at run time.
    handler = DefaultRequestHandler(Executor(agent), InMemoryTaskStore())
    asyncio.run(serve(A2AStarletteApplication(card, handler).build(), listener))
