"""Starts agents, clients and the gateway as processes on loopback, and reads what they say."""

import json
import os
import re
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from queue import Queue
from typing import Any, TypeVar

import httpx

from clients import Json

T = TypeVar("T")

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent
BINARY = os.environ.get("A2A_GATEWAY", str(ROOT / "target/debug/a2a-gateway"))
KEY = "interop-caller-key-0123456789abcdef"
ADMIN_TOKEN = "interop-admin-token-0123456789abcdef"
# Generous, because it only bounds how long a broken test hangs.
PATIENCE_SECONDS = int(os.environ.get("PATIENCE_SECONDS", "120"))

BINDINGS = ["JSONRPC", "HTTP+JSON", "GRPC"]
SDKS = {"python_v1": BINDINGS, "python_v03": ["JSONRPC"], "javascript": BINDINGS}
DIALECTS = [(sdk, binding) for sdk, bindings in SDKS.items() for binding in bindings]


def label(sdk: str, binding: str) -> str:
    """A name for an SDK on one binding, fit for an agent or a test."""
    return re.sub("[_+]", "-", f"{sdk}-{binding}").lower()


def eventually(what: str, probe: Callable[[], T | None]) -> T:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (found := probe()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.02)
    return found


class Process:
    """A child process whose output is kept, line by line."""

    def __init__(
        self, *command: str, stderr: int | None = None, cwd: Path = HERE, env: dict[str, str] | None = None
    ) -> None:
        self.child = subprocess.Popen(
            command, cwd=cwd, env=env, text=True, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=stderr
        )
        self.lines: list[str] = []
        self.unread: Queue[str | None] = Queue()
        threading.Thread(target=self._collect, daemon=True).start()

    def _collect(self) -> None:
        for line in self.child.stdout or ():
            self.lines.append(line.strip())
            self.unread.put(line.strip())
        self.unread.put(None)

    def read(self) -> str:
        line = self.unread.get(timeout=PATIENCE_SECONDS)
        assert line is not None, f"{self.child.args!r} ended after {self.lines[-10:]}"
        return line

    def close(self) -> None:
        self.child.kill()
        self.child.wait()


def program(package: str, name: str) -> list[str]:
    if name == "javascript":
        return ["node", f"{package}/{name}.js"]
    environment = "python-0.3" if name == "python_v03" else "python"
    return [str(ROOT / "target/interop" / environment / "bin/python"), "-m", f"{package}.{name}"]


class Agent(Process):
    """One of `agents`. It gives `answer` to any message that it has no script for."""

    def __init__(self, name: str, answer: Json | None = None) -> None:
        super().__init__(*program("agents", name), json.dumps(answer or {}))
        self.url = self.read()


class Gateway(Process):
    """The real binary, with one caller who may call everything, and then `config`."""

    def __init__(self, directory: Path, config: str) -> None:
        path = directory / "gateway.toml"
        path.write_text(f"""
            server.listen = "127.0.0.1:0"
            admin = {{ listen = "127.0.0.1:0", token = "{ADMIN_TOKEN}" }}
            telemetry.log = "json"
            egress.allow = ["127.0.0.1/32"]
            callers.tester = {{ api_key = "{KEY}", agents = ["*"] }}
            {config}
        """)
        super().__init__(BINARY, "serve", "--config", str(path), stderr=subprocess.STDOUT)
        while "admin_addr" not in (line := self.read()):
            pass
        addresses = dict(re.findall(r'"(\w*addr)":"([^"]+)"', line))
        self.url = f"http://{addresses['addr']}"
        self.admin = httpx.Client(
            base_url=f"http://{addresses['admin_addr']}",
            headers={"Authorization": f"Bearer {ADMIN_TOKEN}"},
            timeout=PATIENCE_SECONDS,
            trust_env=False,
        )
        eventually("the gateway to be ready", lambda: self.admin.get("/readyz").is_success)

    def url_of(self, agent: str) -> str:
        return f"{self.url}/agents/{agent}"


@dataclass
class Event:
    """What matters in a Task, a Message or an update, in either version of the protocol."""

    kind: str
    task_id: str | None
    state: str | None
    said: list[Any]
    artifact: list[Any]

    @staticmethod
    def parse(event: Json) -> "Event":
        kind, body = (event["kind"], event) if "kind" in event else next(iter(event.items()))
        kind = re.sub("-?[uU]pdate", "", kind)
        status = body.get("status", {})
        message = body if kind == "message" else status.get("message", {})
        artifacts = [body["artifact"]] if kind == "artifact" else body.get("artifacts", [])
        return Event(
            kind,
            task_id=body.get("id") or body.get("taskId"),
            state=status.get("state", "").removeprefix("TASK_STATE_").lower().replace("_", "-") or None,
            said=[content(part) for part in message.get("parts", [])],
            artifact=[content(part) for artifact in artifacts for part in artifact["parts"]],
        )


def content(part: Json) -> Any:
    """A part's text or data, or a file's name, media type and bytes."""
    if file := part.get("file"):
        return (file["name"], file["mimeType"], file["bytes"])
    if "raw" in part:
        return (part["filename"], part["mediaType"], part["raw"])
    return part.get("text", part.get("data"))


class SdkError(Exception):
    """What an SDK raised: its type, then its message."""


@dataclass
class Caller:
    """One of `clients`, pointed at one agent over one binding."""

    process: Process
    binding: str
    url: str
    key: str = KEY
    busy: bool = False

    def perform(self, op: str, **fields: Any) -> Iterator[Json]:
        command = {"op": op, "url": self.url, "binding": self.binding, "key": self.key, **fields}
        print(json.dumps(command), file=self.process.child.stdin, flush=True)
        self.busy = True
        while "event" in (reply := json.loads(self.process.read())):
            yield reply["event"]
        self.busy = False
        if "error" in reply:
            raise SdkError(reply["error"])

    def events(self, op: str, text: str = "", *parts: Json, **fields: Any) -> list[Event]:
        return [Event.parse(event) for event in self.perform(op, parts=[{"text": text}, *parts], **fields)]

    def call(self, op: str, text: str = "", *parts: Json, **fields: Any) -> Event:
        [event] = self.events(op, text, *parts, **fields)
        return event

    def await_state(self, task_id: str | None, state: str) -> None:
        eventually(f"a {state} task", lambda: self.call("get", taskId=task_id).state == state)
