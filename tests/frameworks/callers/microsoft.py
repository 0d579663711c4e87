"""Microsoft Agent Framework's `A2AAgent`."""

import httpx
from a2a.client import A2ACardResolver
from agent_framework.a2a import A2AAgent

from callers import Call, run


async def ask(call: Call) -> str:
    async with httpx.AsyncClient(headers=call.headers, timeout=None) as http:
        card = await A2ACardResolver(http, call.url).get_agent_card()
        agent = A2AAgent(agent_card=card, http_client=http)
        if call.stream:
            return "".join([update.text async for update in agent.run(call.text, stream=True)])
        return (await agent.run(call.text)).text


if __name__ == "__main__":
    run(ask)
