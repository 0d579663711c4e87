"""A plain JSON-RPC caller for both versions, so that a direct call and one through the gateway are alike."""

import json
import time
from collections.abc import Iterator
from dataclasses import dataclass
from uuid import uuid4

import httpx

from clients import Json
from harness import KEY, PATIENCE_SECONDS, Gateway, eventually
from outcome import Outcome
from validity import check_reply

VERSIONS = ["1.0", "0.3"]
METHODS = {
    "send": {"1.0": "SendMessage", "0.3": "message/send"},
    "stream": {"1.0": "SendStreamingMessage", "0.3": "message/stream"},
    "get": {"1.0": "GetTask", "0.3": "tasks/get"},
    "cancel": {"1.0": "CancelTask", "0.3": "tasks/cancel"},
}
# An agent may close a connection after an error, so none is used twice.
HTTP = httpx.Client(
    timeout=PATIENCE_SECONDS, trust_env=False, limits=httpx.Limits(max_keepalive_connections=0)
)


def lines(response: httpx.Response) -> Iterator[str]:
    """Gives up in the end, which a read timeout does not while keep-alives arrive."""
    deadline, rest = time.monotonic() + PATIENCE_SECONDS, ""
    for chunk in response.iter_text():
        assert time.monotonic() < deadline, "gave up waiting for the end of a reply"
        *whole, rest = (rest + chunk).split("\n")
        yield from whole
    yield rest


@dataclass
class Endpoint:
    url: str
    version: str

    def headers(self) -> dict[str, str]:
        return {"A2A-Version": "1.0"} if self.version == "1.0" else {}

    def replies(self, op: str, params: Json) -> Iterator[Json]:
        """The JSON-RPC responses to one request, as they arrive."""
        request = {"jsonrpc": "2.0", "id": 1, "method": METHODS[op][self.version], "params": params}
        headers = self.headers() | {"Accept": "text/event-stream" if op == "stream" else "application/json"}
        with HTTP.stream("POST", self.url, json=request, headers=headers) as response:
            response.raise_for_status()
            if response.headers["Content-Type"].startswith("text/event-stream"):
                yield from (json.loads(line[5:]) for line in lines(response) if line.startswith("data:"))
            else:
                yield json.loads("".join(lines(response)))

    def begin(self, op: str, text: str, **ids: str | None) -> Iterator[Json]:
        message: Json = {"messageId": str(uuid4()), **{name: id for name, id in ids.items() if id}}
        if self.version == "1.0":
            message |= {"role": "ROLE_USER", "parts": [{"text": text}]}
        else:
            message |= {"kind": "message", "role": "user", "parts": [{"kind": "text", "text": text}]}
        return self.replies(op, {"message": message})

    def say(self, op: str, text: str, **ids: str | None) -> Outcome:
        """Sends or streams a message, which may name a `contextId` and a `taskId`."""
        return Outcome.of(self.begin(op, text, **ids))

    def get(self, task_id: str | None) -> Outcome:
        return Outcome.of(self.replies("get", {"id": task_id}))

    def cancel(self, task_id: str | None) -> Outcome:
        return Outcome.of(self.replies("cancel", {"id": task_id}))

    def await_end(self, task_id: str | None) -> Outcome:
        return eventually("the task to end", lambda: None if (task := self.get(task_id)).running else task)


class Proxied(Endpoint):
    """An agent or a flow at the gateway. Every reply is checked against the official SDK's types."""

    def __init__(self, gateway: Gateway, name: str, version: str = "1.0") -> None:
        super().__init__(gateway.url_of(name), version)

    def headers(self) -> dict[str, str]:
        return super().headers() | {"Authorization": f"Bearer {KEY}"}

    def replies(self, op: str, params: Json) -> Iterator[Json]:
        for reply in super().replies(op, params):
            check_reply(self.version, op, reply)
            yield reply
