"""A CrewAI agent that delegates its task to a remote agent, which it always streams from."""

import asyncio
import json
from typing import Any

from crewai import Agent, BaseLLM, Task
from crewai.a2a import A2AClientConfig
from crewai.a2a.auth import BearerTokenAuth

from callers import Call, run


class DelegatingModel(BaseLLM):
    """Decides to pass `text` to the agent whose card is at `endpoint`."""

    endpoint: str
    text: str

    def call(self, *args: Any, **options: Any) -> Any:
        decision = json.dumps({"a2a_ids": [self.endpoint], "message": self.text, "is_a2a": True})
        if model := options.get("response_model"):
            return model.model_validate_json(decision)
        return f"Thought: I will delegate.\nFinal Answer: {decision}"

    def supports_function_calling(self) -> bool:
        return False


async def ask(call: Call) -> str:
    endpoint = f"{call.url}/.well-known/agent-card.json"
    remote = A2AClientConfig(
        endpoint=endpoint, auth=BearerTokenAuth(token=call.key), trust_remote_completion_status=True
    )
    model = DelegatingModel(model="scripted", endpoint=endpoint, text=call.text)
    agent = Agent(role="caller", goal="Delegates", backstory="A test", llm=model, a2a=remote)
    task = Task(description=call.text, expected_output="The remote agent's answer", agent=agent)
    return str(await asyncio.to_thread(agent.execute_task, task))


if __name__ == "__main__":
    run(ask)
