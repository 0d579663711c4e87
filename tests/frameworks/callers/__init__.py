"""Each framework's own A2A client, driven as the clients of tests/interop are.

The `op` is `send` or `stream`, and `binding` is the client's own name for a protocol, if it has several.
The one event of the reply is `{"text": ...}`: what the client hands to its user.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass

from clients import Json, obey


@dataclass
class Call:
    url: str
    key: str
    protocol: str
    text: str
    stream: bool

    @property
    def headers(self) -> dict[str, str]:
        return {"Authorization": f"Bearer {self.key}"}


def run(ask: Callable[[Call], Awaitable[str]]) -> None:
    async def perform(command: Json) -> AsyncIterator[Json]:
        stream = command["op"] == "stream"
        call = Call(command["url"], command["key"], command["binding"], command["text"], stream)
        yield {"text": await ask(call)}

    asyncio.run(obey(perform))
