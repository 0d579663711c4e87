"""The official SDKs' agents are honest, so nothing may contradict them."""

import json
import subprocess

import pytest

from clients import Json
from conftest import Clients
from harness import BINARY, DIALECTS, PATIENCE_SECONDS, SDKS, Agent, Caller, Gateway, eventually, label


def claims_judged(verdict: str, report: Json) -> dict[str, Json]:
    return {claim["claim"]: claim for claim in report["claims"] if claim["verdict"] == verdict}


@pytest.mark.parametrize("work", [[], ["--send", "chunks one two"]], ids=["probes", "real-work"])
@pytest.mark.parametrize("sdk", [*SDKS, "adk"])
def test_verify_contradicts_nothing(agents: dict[str, Agent], sdk: str, work: list[str]) -> None:
    command = [BINARY, "verify", agents[sdk].url, "--json", *work]
    run = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE_SECONDS, check=False)
    assert run.returncode == 0, run.stdout + run.stderr
    version = "0.3" if sdk == "python_v03" else "1.0"
    interfaces = {f"interface:{binding}@{version}" for binding in SDKS.get(sdk, ["JSONRPC"])}
    assert interfaces | ({"streaming"} if work else set()) <= set(
        claims_judged("verified", json.loads(run.stdout))
    )


@pytest.mark.parametrize("agent", [*(label(*dialect) for dialect in DIALECTS), "adk"])
def test_live_traffic_contradicts_nothing(clients: Clients, gateway: Gateway, agent: str) -> None:
    """This file runs last, so the verdicts also cover the traffic of every other test."""
    caller = Caller(clients["python_v1"], "JSONRPC", gateway.url_of(agent))
    assert caller.events("stream", "chunks one two")[-1].state == "completed"
    gateway.admin.post(f"/admin/agents/{agent}/verify").raise_for_status()

    def judged(verdict: str) -> dict[str, Json]:
        return claims_judged(verdict, gateway.admin.get(f"/admin/agents/{agent}").json())

    eventually(
        "verdicts", lambda: {"streaming", "lifecycle"} <= {*judged("verified"), *judged("contradicted")}
    )
    assert judged("contradicted") == {}
