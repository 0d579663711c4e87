"""Each framework's own client reads an agent's answer and a flow's result through the gateway."""

import json
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import pytest

import script
from frameworks import command, environment
from harness import Agent, Caller, Gateway, Process

HELLO = script.answer(1, "hello")
# Each client, with its protocols and its ways to call.
CLIENTS = {
    "strands": (["0.3"], ["stream"]),
    "crewai": (["0.3"], ["stream"]),
    "ag2": (["1.0"], ["send", "stream"]),
    "microsoft": (["1.0"], ["send", "stream"]),
    "mastra": (["1.0", "0.3"], ["send", "stream"]),
    "agno": (["rest", "json-rpc"], ["send", "stream"]),
}
# These put the text of each status that they see before the answer, from any agent.
READ_STATUSES = {("crewai", "stream"), ("ag2", "send")}
# This one also writes out the data parts of every artifact.
READ_DATA = {"microsoft"}

each_way = pytest.mark.parametrize(
    ("client", "protocol", "op"),
    [
        (name, protocol, op)
        for name, (protocols, ops) in CLIENTS.items()
        for protocol in protocols
        for op in ops
    ],
)


class Clients(dict[str, Process]):
    """The client of each framework, started on first use."""

    def __init__(self, home: Path) -> None:
        self.home = home

    def __missing__(self, name: str) -> Process:
        self[name] = Process(*command("callers", name), cwd=self.home, env=environment(self.home))
        return self[name]

    def ask(self, name: str, protocol: str, op: str, url: str) -> str:
        caller = Caller(self[name], protocol, url)
        try:
            [reply] = caller.perform(op, text="hello")
        finally:
            if caller.busy:  # Its late reply would confuse the next test.
                self.pop(name).close()
        # Clients put white space of their own between parts, and after the last.
        return " ".join(reply["text"].split())


@pytest.fixture(scope="module")
def clients(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Clients]:
    started = Clients(tmp_path_factory.mktemp("clients"))
    yield started
    for client in started.values():
        client.close()


@each_way
def test_an_agent_on_the_same_framework(
    clients: Clients, gateway: Gateway, client: str, protocol: str, op: str
) -> None:
    assert clients.ask(client, protocol, op, gateway.url_of(client)) == HELLO


@each_way
def test_an_agent_that_streams_messages(
    clients: Clients, gateway: Gateway, client: str, protocol: str, op: str
) -> None:
    assert clients.ask(client, protocol, op, gateway.url_of("agno")) == HELLO


@each_way
def test_an_agent_that_mixes_versions(
    clients: Clients, gateway: Gateway, client: str, protocol: str, op: str
) -> None:
    read = clients.ask(client, protocol, op, gateway.url_of("langgraph"))
    assert read.endswith(HELLO) if (client, op) in READ_STATUSES else read == HELLO


@each_way
@pytest.mark.parametrize(
    ("flow", "result"), [("ag2-first", HELLO), ("ag2-all", json.dumps([HELLO]))], ids=["text", "json"]
)
def test_a_flow(
    clients: Clients, gateway: Gateway, client: str, protocol: str, op: str, flow: str, result: str
) -> None:
    read = clients.ask(client, protocol, op, gateway.url_of(flow))
    read = read.replace("[ ", "[").replace(" ]", "]")  # JSON may be indented.
    if client in READ_DATA:
        assert result in read
    elif (client, op) in READ_STATUSES:
        assert read.endswith(result) and read.count(result) == 1
    else:
        assert read == result


def test_sdk_0_3_22_survives_a_silent_stream(tmp_path: Path) -> None:
    """Once a stream has had an id, this SDK takes the blank line after a keep-alive for an empty event."""
    program = command("clients", "python_v03", venv="sdk-0.3.22")
    with (
        closing(Agent("python_v1")) as agent,
        closing(Gateway(tmp_path, f'agents.silent.url = "{agent.url}"')) as gateway,
        closing(Process(*program, cwd=tmp_path, env=environment(tmp_path))) as client,
    ):
        events = Caller(client, "JSONRPC", gateway.url_of("silent")).events("stream", "slow")
    assert [part for event in events for part in event.artifact] == ["slow"]
    assert events[-1].state == "completed"
