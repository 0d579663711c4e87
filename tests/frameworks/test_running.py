"""While the model is still at work, tokens reach the caller and a cancel reaches the agent."""

from collections.abc import Iterator
from pathlib import Path

import pytest

import script
from frameworks import FRAMEWORKS, Server
from harness import Gateway
from outcome import Outcome
from wire import Endpoint, Proxied

# Fewer than the model says before it holds, because Mastra keeps its latest token back.
FIRST_WORDS = "Turn 1: "


@pytest.fixture(params=["direct", "proxied"])
def agent(request: pytest.FixtureRequest, server: Server, gateway: Gateway) -> Endpoint:
    return server.direct if request.param == "direct" else Proxied(gateway, server.name)


@pytest.fixture
def release(tmp_path: Path) -> Iterator[Path]:
    """The file that lets a held model go on. No model stays held after a test that failed."""
    yield (file := tmp_path / "release")
    file.touch()


@pytest.mark.parametrize("framework", [it for it in FRAMEWORKS if it.streams_tokens])
def test_tokens_arrive_before_the_end(agent: Endpoint, release: Path) -> None:
    stream = agent.begin("stream", f"hold {release}")
    outcome = Outcome().read_until(stream, FIRST_WORDS)
    assert outcome.running
    release.touch()
    outcome.read(stream)
    assert (outcome.state, outcome.answer.strip()) == ("completed", script.answer(1, "hold"))


@pytest.mark.parametrize("framework", [it for it in FRAMEWORKS if it.cancels])
def test_a_cancel_stops_the_model(server: Server, agent: Endpoint, release: Path) -> None:
    stream = agent.begin("stream", f"hold {release}")
    task_id = Outcome.of([next(stream)]).task_id
    server.await_line(f"holding {release}")
    agent.cancel(task_id)
    server.await_line(f"stopped {release}")
    Outcome.of(stream)
    assert agent.await_end(task_id).state == "canceled"


@pytest.mark.parametrize("framework", [it for it in FRAMEWORKS if it.cancels])
def test_canceling_a_flow_stops_the_model(server: Server, gateway: Gateway, release: Path) -> None:
    flow = Proxied(gateway, f"{server.name}-first")
    stream = flow.begin("stream", f"hold {release}")
    task_id = Outcome.of([next(stream)]).task_id
    server.await_line(f"holding {release}")
    flow.cancel(task_id)
    server.await_line(f"stopped {release}")
    assert Outcome.of(stream).state == "canceled"
