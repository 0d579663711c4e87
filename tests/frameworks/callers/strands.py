"""Strands' `A2AAgent`, which always streams."""

import httpx
from a2a.client import ClientConfig
from strands.agent.a2a_agent import A2AAgent

from callers import Call, run


async def ask(call: Call) -> str:
    async with httpx.AsyncClient(headers=call.headers, timeout=None) as http:
        agent = A2AAgent(call.url, client_config=ClientConfig(httpx_client=http))
        return str(await agent.invoke_async(call.text))


if __name__ == "__main__":
    run(ask)
