"""A gateway that is stopped and started again in the middle of a task fails nothing."""

import threading
from contextlib import closing
from pathlib import Path
from uuid import uuid4

import pytest

import script
from conftest import Servers
from gateways import gateway_for
from harness import PATIENCE_SECONDS
from outcome import Outcome
from wire import Proxied


def start(agent: Proxied, text: str) -> str | None:
    message = {"messageId": str(uuid4()), "role": "ROLE_USER", "parts": [{"text": text}]}
    params = {"message": message, "configuration": {"returnImmediately": True}}
    return Outcome.of(agent.replies("send", params)).task_id


@pytest.mark.parametrize("verb", ["slow", "hold", "mute"])
def test_sigterm_in_the_middle_of_a_task(servers: Servers, tmp_path: Path, verb: str) -> None:
    """The model speaks throughout its 8 s, falls silent for them, or says nothing before their end.

    All frameworks share one stop, of a gateway that has learned nothing from their tasks yet.
    """
    release = tmp_path / "release"
    try:
        with closing(gateway_for(tmp_path, *servers.values())) as gateway:
            tasks = {name: start(Proxied(gateway, name), f"{verb} {release}") for name in servers}
            for server in servers.values():
                server.await_line(f"holding {release}")
            threading.Timer(script.SLOW_SECONDS, release.touch).start()
            gateway.child.terminate()
            assert gateway.child.wait(PATIENCE_SECONDS) == 0
        with closing(gateway_for(tmp_path, *servers.values())) as gateway:
            ended = {name: Proxied(gateway, name).await_end(task) for name, task in tasks.items()}
    finally:
        release.touch()
    expected = ("completed", script.answer(1, verb))
    wrong = [
        f"{name}: {outcome.state}, {outcome.answer!r}, {outcome.cause!r}"
        for name, outcome in ended.items()
        if (outcome.state, outcome.answer.strip()) != expected
    ]
    assert not wrong, "\n".join(wrong)
