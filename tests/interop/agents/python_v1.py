"""An agent on the Python SDK 1.x, on JSON-RPC, HTTP+JSON and gRPC."""

import asyncio
import json
import sys

import grpc
import httpx
from a2a.helpers import new_data_part, new_task_from_user_message, new_text_message, new_text_part
from a2a.server.agent_execution import AgentExecutor, RequestContext
from a2a.server.events import EventQueue
from a2a.server.request_handlers import DefaultRequestHandler, GrpcHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes, create_rest_routes
from a2a.server.tasks import (
    BasePushNotificationSender,
    InMemoryPushNotificationConfigStore,
    InMemoryTaskStore,
    TaskUpdater,
)
from a2a.types import AgentCapabilities, AgentCard, AgentInterface, AgentSkill, a2a_pb2_grpc
from starlette.applications import Starlette

from agents import QUESTION, SILENCE_SECONDS, listen, serve, url_of

MODES = ["text/plain", "application/json", "application/octet-stream"]


def updater(context: RequestContext, queue: EventQueue) -> TaskUpdater:
    assert context.task_id and context.context_id
    return TaskUpdater(queue, context.task_id, context.context_id)


async def begin(context: RequestContext, queue: EventQueue) -> TaskUpdater:
    """Announces the task if it is new, and marks it as working."""
    assert context.message
    if not context.current_task:
        await queue.enqueue_event(new_task_from_user_message(context.message))
    task = updater(context, queue)
    await task.start_work()
    return task


class Executor(AgentExecutor):
    async def execute(self, context: RequestContext, event_queue: EventQueue) -> None:
        assert context.message
        verb, *words = context.get_user_input().split() or [""]
        if verb == "reply":
            await event_queue.enqueue_event(new_text_message(" ".join(words)))
            return
        task = await begin(context, event_queue)
        match verb:
            case "ask":
                await task.requires_input(task.new_agent_message([new_text_part(QUESTION)]))
                return
            case "wait":
                await asyncio.Event().wait()
            case "chunks":
                for n, word in enumerate(words, 1):
                    await task.add_artifact(
                        [new_text_part(word)], "words", append=n > 1, last_chunk=n == len(words)
                    )
            case "echo" | "slow":
                await asyncio.sleep(SILENCE_SECONDS if verb == "slow" else 0)
                await task.add_artifact(list(context.message.parts))
            case _:
                await task.add_artifact([new_data_part(json.loads(sys.argv[1]))])
        await task.complete()

    async def cancel(self, context: RequestContext, event_queue: EventQueue) -> None:
        assert context.current_task
        print("canceled", context.current_task.history[0].parts[0].text, flush=True)
        await updater(context, event_queue).cancel()


def card(interfaces: list[AgentInterface]) -> AgentCard:
    return AgentCard(
        name="Python 1.x agent",
        description="Does what the first word of the message says.",
        version="1.0.0",
        supported_interfaces=interfaces,
        capabilities=AgentCapabilities(streaming=True, push_notifications=True, extended_agent_card=True),
        default_input_modes=MODES,
        default_output_modes=MODES,
        skills=[AgentSkill(id="obey", name="Obey", description="Répète, demande ou attend.", tags=["test"])],
    )


async def main(executor: AgentExecutor) -> None:
    listener, grpc_server = listen(), grpc.aio.server()
    addresses = {
        "JSONRPC": f"{url_of(listener)}/rpc",
        "HTTP+JSON": f"{url_of(listener)}/rest",
        "GRPC": f"127.0.0.1:{grpc_server.add_insecure_port('127.0.0.1:0')}",
    }
    interfaces = [
        AgentInterface(url=url, protocol_binding=binding, protocol_version="1.0")
        for binding, url in addresses.items()
    ]
    webhooks = InMemoryPushNotificationConfigStore()
    handler = DefaultRequestHandler(
        executor,
        InMemoryTaskStore(),
        card(interfaces),
        push_config_store=webhooks,
        push_sender=BasePushNotificationSender(httpx.AsyncClient(trust_env=False), webhooks),
        extended_agent_card=card(interfaces),
    )
    a2a_pb2_grpc.add_A2AServiceServicer_to_server(GrpcHandler(handler), grpc_server)
    await grpc_server.start()

    routes = create_agent_card_routes(card(interfaces))
    for interface in interfaces:
        path = f"/{interface.protocol_binding}/.well-known/agent-card.json"
        routes += create_agent_card_routes(card([interface]), card_url=path)
    routes += create_jsonrpc_routes(handler, "/rpc")
    await serve(Starlette(routes=[*routes, *create_rest_routes(handler, path_prefix="/rest")]), listener)


if __name__ == "__main__":
    asyncio.run(main(Executor()))
