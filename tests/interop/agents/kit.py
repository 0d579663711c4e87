"""An agent that plays the scenarios of the official test kit, which picks them by messageId."""

import asyncio

from a2a.helpers import new_data_part, new_raw_part, new_text_message, new_text_part, new_url_part
from a2a.server.agent_execution import AgentExecutor, RequestContext
from a2a.server.events import EventQueue

from agents.python_v1 import begin, main, updater

# The first prefix that matches decides.
ARTIFACTS = {
    "tck-artifact-text": new_text_part("Generated text content"),
    "tck-artifact-file-url": new_url_part("http://127.0.0.1/output.txt", "text/plain", "output.txt"),
    "tck-artifact-file": new_raw_part(b"Generated file content", "text/plain", "output.txt"),
    "tck-artifact-data": new_data_part({"key": "value", "count": 42}),
}


class Executor(AgentExecutor):
    async def execute(self, context: RequestContext, event_queue: EventQueue) -> None:
        assert context.message
        asks_for = context.message.message_id.startswith
        if asks_for("tck-message-response"):
            await event_queue.enqueue_event(new_text_message("Direct message response"))
            return
        task = await begin(context, event_queue)
        if asks_for("tck-input-required"):
            await task.requires_input(task.new_agent_message([new_text_part("Go on?")]))
            return
        part = next((part for prefix, part in ARTIFACTS.items() if asks_for(prefix)), new_text_part("Done"))
        await task.add_artifact([part])
        await task.complete()

    async def cancel(self, context: RequestContext, event_queue: EventQueue) -> None:
        await updater(context, event_queue).cancel()


if __name__ == "__main__":
    asyncio.run(main(Executor()))
