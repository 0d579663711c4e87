"""An agent on the Python SDK 0.3, on JSON-RPC."""

import asyncio
import json
import sys

import httpx
from a2a.server.agent_execution import AgentExecutor, RequestContext
from a2a.server.apps import A2AStarletteApplication
from a2a.server.events import EventQueue
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.tasks import (
    BasePushNotificationSender,
    InMemoryPushNotificationConfigStore,
    InMemoryTaskStore,
    TaskUpdater,
)
from a2a.types import AgentCapabilities, AgentCard, AgentSkill, DataPart, Part, TextPart
from a2a.utils import get_message_text, new_agent_text_message, new_task

from agents import QUESTION, SILENCE_SECONDS, listen, serve, url_of

MODES = ["text/plain", "application/json", "application/octet-stream"]


class Executor(AgentExecutor):
    async def execute(self, context: RequestContext, event_queue: EventQueue) -> None:
        assert context.message
        verb, *words = context.get_user_input().split() or [""]
        if verb == "reply":
            await event_queue.enqueue_event(new_agent_text_message(" ".join(words)))
            return
        record = context.current_task or new_task(context.message)
        if not context.current_task:
            await event_queue.enqueue_event(record)
        task = TaskUpdater(event_queue, record.id, record.context_id)
        await task.start_work()
        match verb:
            case "ask":
                await task.requires_input(task.new_agent_message([Part(TextPart(text=QUESTION))]), final=True)
                return
            case "wait":
                await asyncio.Event().wait()
            case "chunks":
                for n, word in enumerate(words, 1):
                    await task.add_artifact(
                        [Part(TextPart(text=word))], "words", append=n > 1, last_chunk=n == len(words)
                    )
            case "echo" | "slow":
                await asyncio.sleep(SILENCE_SECONDS if verb == "slow" else 0)
                await task.add_artifact(context.message.parts)
            case _:
                await task.add_artifact([Part(DataPart(data=json.loads(sys.argv[1])))])
        await task.complete()

    async def cancel(self, context: RequestContext, event_queue: EventQueue) -> None:
        record = context.current_task
        assert record and record.history
        print("canceled", get_message_text(record.history[0]), flush=True)
        await TaskUpdater(event_queue, record.id, record.context_id).cancel()


async def main() -> None:
    listener = listen()
    card = AgentCard(
        name="Python 0.3 agent",
        description="Does what the first word of the message says.",
        version="1.0.0",
        url=f"{url_of(listener)}/",
        capabilities=AgentCapabilities(streaming=True, push_notifications=True),
        default_input_modes=MODES,
        default_output_modes=MODES,
        skills=[AgentSkill(id="obey", name="Obey", description="Echoes, asks or waits.", tags=["test"])],
    )
    webhooks = InMemoryPushNotificationConfigStore()
    handler = DefaultRequestHandler(
        Executor(),
        InMemoryTaskStore(),
        push_config_store=webhooks,
        push_sender=BasePushNotificationSender(httpx.AsyncClient(trust_env=False), webhooks),
    )
    await serve(A2AStarletteApplication(card, handler).build(), listener)


if __name__ == "__main__":
    asyncio.run(main())
