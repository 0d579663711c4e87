"""A graph on the LangGraph server, started as `langgraph dev` starts it. `askme` makes it ask back."""

from collections.abc import AsyncIterator
from typing import Any, NoReturn
from uuid import UUID, uuid5

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk, AnyMessage, BaseMessage
from langchain_core.outputs import ChatGenerationChunk
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import interrupt
from langgraph_api.cli import run_server

import script
from agents import listen, url_of

# The server derives the id of a graph's default assistant from the graph's name.
ASSISTANT = uuid5(UUID("6ba7b821-9dad-11d1-80b4-00c04fd430c8"), "echo")


class ScriptedModel(BaseChatModel):
    @property
    def _llm_type(self) -> str:
        return "scripted"

    def _generate(self, *args: Any, **options: Any) -> NoReturn:
        raise NotImplementedError("the graph only streams")

    async def _astream(
        self, messages: list[BaseMessage], *args: Any, **options: Any
    ) -> AsyncIterator[ChatGenerationChunk]:
        async for token in script.tokens([message.text for message in messages if message.type == "human"]):
            yield ChatGenerationChunk(message=AIMessageChunk(content=token))


async def respond(state: MessagesState) -> dict[str, list[AnyMessage]]:
    if state["messages"][-1].text == "askme":
        return {"messages": [AIMessage(script.answer(2, interrupt(script.QUESTION)))]}
    return {"messages": [await ScriptedModel().ainvoke(state["messages"], stream=True)]}


graph = StateGraph(MessagesState).add_node(respond).add_edge(START, "respond").compile()

if __name__ == "__main__":
    # The server takes a port and no socket, so it is not yet listening when the URL is printed.
    with listen() as listener:
        url, port = url_of(listener), listener.getsockname()[1]
    print(f"{url}/a2a/{ASSISTANT}", flush=True)
    run_server("127.0.0.1", port, graphs={"echo": "servers.langgraph:graph"}, disable_persistence=True)
