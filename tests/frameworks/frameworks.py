"""The frameworks under test: what each can do when called directly, and how to start its programs."""

import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

import httpx

import harness
from clients import Json
from harness import ROOT, Process, eventually
from outcome import Outcome
from wire import HTTP, Endpoint

HERE = Path(__file__).parent
CARD = "/.well-known/agent-card.json"


@dataclass(frozen=True)
class Framework:
    """The tests hold direct calls to these facts, so no comparison passes because both sides fail."""

    name: str
    # The version that its endpoint speaks, whatever its card says.
    version: str
    program: str = ""
    arguments: tuple[str, ...] = ()
    takes_blocking_sends: bool = True
    streams_tokens: bool = True
    remembers_turns: bool = True
    cancels: bool = True
    # How a stream ends when the model raises, and whether it then gives the model's error.
    fails_as: str = "failed"
    tells_cause: bool = True
    # What its card claims and its behaviour does not bear out.
    false_claims: frozenset[str] = frozenset()


FRAMEWORKS = [
    Framework(
        "agno", "0.3", takes_blocking_sends=False, cancels=False, fails_as="completed", tells_cause=False
    ),
    Framework("langgraph", "1.0"),
    Framework("mastra", "0.3"),
    Framework("fasta2a", "1.0", cancels=False, tells_cause=False),
    Framework("strands", "0.3", tells_cause=False),
    Framework("strands-compliant", "0.3", "strands", ("--compliant",), tells_cause=False),
    Framework("ag2", "1.0", remembers_turns=False),
    Framework("microsoft", "1.0", remembers_turns=False, false_claims=frozenset({"interface:JSONRPC@0.3"})),
    Framework("crewai", "0.3", streams_tokens=False, remembers_turns=False, cancels=False),
]


def environment(home: Path) -> dict[str, str]:
    """No variable or file of the user's reaches a framework, so neither does a key or a proxy."""
    lines = (HERE / "quiet.env").read_text().splitlines()
    quiet = dict(line.split("=", 1) for line in lines if not line.startswith("#"))
    modules = os.pathsep.join([str(HERE), str(harness.HERE)])
    return {**quiet, "PATH": os.defpath, "HOME": str(home), "PYTHONPATH": modules}


def command(package: str, program: str, venv: str = "") -> list[str]:
    if program == "mastra":
        return [str(HERE / "node_modules/.bin/node"), str(HERE / package / "mastra.js")]
    return [str(ROOT / "target/frameworks" / (venv or program) / "bin/python"), "-m", f"{package}.{program}"]


class Server(Process):
    """One of `servers`, which keeps its files in `home`."""

    def __init__(self, framework: Framework, home: Path) -> None:
        program = [*command("servers", framework.program or framework.name), *framework.arguments]
        super().__init__(*program, stderr=subprocess.STDOUT, cwd=home, env=environment(home))
        self.framework, self.name = framework, framework.name

    def await_ready(self) -> None:
        while not (line := self.read()).startswith("http://127.0.0.1:"):
            pass
        self.url = line
        card = eventually(f"the card of {self.name}", self._card)
        address = card.get("url") or card["supportedInterfaces"][0]["url"]
        self.direct = Endpoint(address, self.framework.version)

    def _card(self) -> Json | None:
        assert self.child.poll() is None, f"{self.name} ended after {self.lines[-10:]}"
        url = self.url if self.url.endswith(".json") else self.url + CARD
        try:
            response = HTTP.get(url)
        except httpx.ConnectError:
            return None
        card: Json = response.raise_for_status().json()
        return card

    def say(self, op: str, text: str, **ids: str | None) -> Outcome:
        """A direct call, seen to its end even if the agent takes only streams or never blocks."""
        outcome = self.direct.say(op if self.framework.takes_blocking_sends else "stream", text, **ids)
        return self.direct.await_end(outcome.task_id) if outcome.running else outcome

    def await_line(self, line: str) -> None:
        eventually(f"{self.name} to print {line!r}", lambda: line in self.lines)
