"""Clients on the official SDKs, driven over stdin and stdout so that each scenario is written once.

A command is a line of JSON: `op`, the agent's `url`, the `binding`, an API `key`, and whichever of
`parts`, `taskId`, `webhook` and `jwk` the operation takes. The client prints what its SDK returned,
one `{"event": ...}` line each, and ends with `{"done": true}` or `{"error": "..."}`.
"""

import asyncio
import json
import os
import sys
from collections.abc import AsyncIterator, Callable
from typing import Any

Json = dict[str, Any]


async def obey(perform: Callable[[Json], AsyncIterator[Json]]) -> None:
    # Some libraries log to stdout, where it would be taken for a reply.
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    while line := await asyncio.to_thread(sys.stdin.readline):
        try:
            async for event in perform(json.loads(line)):
                print(json.dumps({"event": event}), file=replies, flush=True)
            outcome: Json = {"done": True}
        except Exception as error:  # The test decides whether it was expected.
            outcome = {"error": f"{type(error).__name__}: {error}"}
        print(json.dumps(outcome), file=replies, flush=True)
