"""A flow example from the docs, run against agents on the Python SDK."""

from contextlib import ExitStack, closing
from pathlib import Path

from conftest import Clients
from harness import ROOT, Agent, Caller, Gateway


def test_the_voting_example_outvotes_one_judge(clients: Clients, tmp_path: Path) -> None:
    config = (ROOT / "docs/examples/voting.toml").read_text()
    with ExitStack() as stack:
        for port, verdict in [(9101, "deny"), (9102, "approve"), (9103, "approve")]:
            judge = stack.enter_context(closing(Agent("python_v1", {"verdict": verdict})))
            config = config.replace(f'"http://127.0.0.1:{port}"', f'"{judge.url}"')
        gateway = stack.enter_context(closing(Gateway(tmp_path, config)))
        caller = Caller(clients["python_v1"], "JSONRPC", gateway.url_of("refund-vote"))
        task = caller.call("send", "Refund order 42?")
    assert task.state == "completed"
    assert {"value": "approve"} in task.artifact
