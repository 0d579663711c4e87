"""A Google ADK agent whose scripted model calls a tool and reports what the tool returned."""

import asyncio
from collections.abc import AsyncGenerator

from google.adk.a2a.utils.agent_to_a2a import to_a2a
from google.adk.agents import LlmAgent
from google.adk.models.base_llm import BaseLlm
from google.adk.models.llm_request import LlmRequest
from google.adk.models.llm_response import LlmResponse
from google.genai.types import Content, Part

from agents import listen, serve


def count_letters(text: str) -> dict[str, int]:
    """Counts the letters in a text."""
    return {"letters": sum(character.isalpha() for character in text)}


class ScriptedModel(BaseLlm):
    async def generate_content_async(
        self, llm_request: LlmRequest, stream: bool = False
    ) -> AsyncGenerator[LlmResponse, None]:
        heard = (llm_request.contents[-1].parts or [])[0]
        if heard.function_response and heard.function_response.response:
            part = Part(text=f"{heard.function_response.response['letters']} letters")
        else:
            part = Part.from_function_call(name="count_letters", args={"text": heard.text})
        yield LlmResponse(content=Content(role="model", parts=[part]))


if __name__ == "__main__":
    listener = listen()
    agent = LlmAgent(
        name="counter",
        description="Counts letters.",
        model=ScriptedModel(model="scripted"),
        tools=[count_letters],
    )
    asyncio.run(serve(to_a2a(agent, host="127.0.0.1", port=listener.getsockname()[1]), listener))
