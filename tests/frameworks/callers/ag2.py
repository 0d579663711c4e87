"""An AG2 agent whose model is a remote agent."""

from ag2 import Agent
from ag2.a2a import A2AConfig

from callers import Call, run


async def ask(call: Call) -> str:
    # It inherits optional methods, which mypy takes for abstract ones.
    config = A2AConfig(card_url=call.url, headers=call.headers, streaming=call.stream)  # type: ignore[abstract]
    reply = await Agent("remote", config=config).ask(call.text)
    return reply.body or ""


if __name__ == "__main__":
    run(ask)
