"""Agents on the official SDKs. Each prints its base URL once it listens, then a line per cancel.

The first word of a message picks what the agent does:

    chunks   streams the other words as chunks of one artifact
    echo     completes with an artifact that holds the message's parts
    ask      asks a question, then echoes the answer
    reply    answers with a bare Message
    wait     works until it is cancelled
    slow     stays silent for longer than an SDK client waits, then echoes

Anything else gets the JSON given as the program's argument, in a data part. The card at
`/{binding}/.well-known/agent-card.json` offers that binding alone; the one at the root offers all.
"""

import socket

import uvicorn
from starlette.types import ASGIApp

QUESTION = "Which order?"
SILENCE_SECONDS = 6


def listen() -> socket.socket:
    """A loopback socket on a free port. Callers queue on it until `serve` starts."""
    return socket.create_server(("127.0.0.1", 0))


def url_of(listener: socket.socket) -> str:
    return f"http://127.0.0.1:{listener.getsockname()[1]}"


async def serve(app: ASGIApp, listener: socket.socket, path: str = "") -> None:
    print(url_of(listener) + path, flush=True)
    await uvicorn.Server(uvicorn.Config(app, log_level="warning")).serve([listener])
