"""No claim that works is contradicted, and what strays from the specification is on record."""

import json
import subprocess

import pytest

import script
from clients import Json
from frameworks import FRAMEWORKS, Framework, Server
from gateways import await_probes, report
from harness import BINARY, PATIENCE_SECONDS, Gateway, eventually
from wire import Proxied


def judged(verdict: str, found: Json) -> dict[str, Json]:
    return {claim["claim"]: claim for claim in found["claims"] if claim["verdict"] == verdict}


def wrongly_contradicted(framework: Framework, found: Json) -> list[Json]:
    return [it for claim, it in judged("contradicted", found).items() if claim not in framework.false_claims]


def test_the_default_probes(framework: Framework, new_gateway: Gateway) -> None:
    """A refused subscription may count against `streaming` until a send streams, and not after."""
    name = framework.name
    await_probes(new_gateway, name)
    assert {it["claim"] for it in wrongly_contradicted(framework, report(new_gateway, name))} <= {"streaming"}

    assert Proxied(new_gateway, name).say("stream", "hello").state == "completed"
    eventually("a verdict on streaming", lambda: "streaming" in judged("verified", report(new_gateway, name)))
    probed_again = new_gateway.admin.post(f"/admin/agents/{name}/verify").raise_for_status().json()
    assert wrongly_contradicted(framework, probed_again) == []


def test_verify_with_real_work(framework: Framework, server: Server) -> None:
    command = [BINARY, "verify", server.url, "--json", "--send", "hello"]
    run = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE_SECONDS, check=False)
    assert run.stdout, run.stderr
    found = json.loads(run.stdout)
    assert wrongly_contradicted(framework, found) == []
    assert set(judged("contradicted", found)) == framework.false_claims
    assert "streaming" in judged("verified", found)
    assert run.returncode == (1 if framework.false_claims else 0), run.stderr


def test_live_traffic(framework: Framework, gateway: Gateway) -> None:
    """This file runs last, so the verdicts also cover the traffic of every other test."""
    name = framework.name
    assert Proxied(gateway, name).say("stream", "hello").state == "completed"
    eventually("a verdict on lifecycle", lambda: "lifecycle" not in judged("untested", report(gateway, name)))
    assert wrongly_contradicted(framework, report(gateway, name)) == []


@pytest.mark.parametrize("framework", [it for it in FRAMEWORKS if it.name in ("agno", "langgraph")])
def test_departures_are_shown(framework: Framework, new_gateway: Gateway) -> None:
    task = Proxied(new_gateway, framework.name).say("stream", "hello")

    def of_the_task() -> list[Json]:
        return [it for it in report(new_gateway, framework.name)["departures"] if it["task"] == task.task_id]

    for departure in eventually("a departure", of_the_task):
        assert departure["kind"] and departure["count"] >= 1
        assert script.answer(1, "hello").split()[0] not in json.dumps(departure)
