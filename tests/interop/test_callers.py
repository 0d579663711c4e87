"""What each SDK's client gets from the gateway itself, whichever agent is behind it."""

import httpx
import pytest
from cryptography.hazmat.primitives.asymmetric import ec
from jwt.algorithms import ECAlgorithm

from conftest import Clients
from harness import SDKS, Caller, Gateway, SdkError


@pytest.fixture
def agent() -> str:
    return "python-v1-jsonrpc"


def test_errors_keep_their_type(caller: Caller) -> None:
    done = caller.call("send", "echo").task_id
    with pytest.raises(SdkError, match=r"TaskNotFound|-32001"):
        caller.call("get", taskId="no-such-task")
    with pytest.raises(SdkError, match=r"TaskNotFound|-32001"):
        caller.call("subscribe", taskId="no-such-task")
    with pytest.raises(SdkError, match=r"TaskNotCancelable|-32002"):
        caller.call("cancel", taskId=done)
    with pytest.raises(SdkError, match=r"UnsupportedOperation|-32004"):
        caller.call("stream", "echo", taskId=done)


def test_a_wrong_key_is_refused(caller: Caller) -> None:
    caller.key = "not-the-key"
    with pytest.raises(SdkError, match=r"401|not known"):
        caller.call("send", "echo")


def test_the_extended_card_names_the_gateway(caller: Caller, gateway: Gateway) -> None:
    [card] = caller.perform("extended-card")
    assert [skill["id"] for skill in card["skills"]] == ["obey"]
    assert card.get("supportedInterfaces", [card])[0]["url"].startswith(gateway.url)


@pytest.mark.parametrize("agent", ["python-v1-jsonrpc", "python-v03-jsonrpc", "adk", "vote", "gateway"])
@pytest.mark.parametrize("sdk", SDKS)
def test_the_sdk_accepts_our_signature(clients: Clients, gateway: Gateway, sdk: str, agent: str) -> None:
    [jwk] = httpx.get(f"{gateway.url}/.well-known/jwks.json", trust_env=False).json()["keys"]
    caller = Caller(clients[sdk], "JSONRPC", gateway.url_of(agent))
    caller.events("verify-card", jwk=jwk)
    stranger = ECAlgorithm.to_jwk(ec.generate_private_key(ec.SECP256R1()).public_key(), as_dict=True)
    with pytest.raises(SdkError, match=r"No valid signature"):
        caller.events("verify-card", jwk=jwk | stranger)


@pytest.mark.parametrize(
    ("sdk", "binding"), [(sdk, b) for sdk in ("python_v1", "javascript") for b in SDKS[sdk]]
)
def test_the_newest_task_is_listed_first(clients: Clients, gateway: Gateway, sdk: str, binding: str) -> None:
    caller = Caller(clients[sdk], binding, gateway.url_of("javascript-jsonrpc"))
    task = caller.call("send", "echo")
    newest = caller.events("list")[0]
    assert (newest.task_id, newest.state, newest.artifact) == (task.task_id, "completed", [])


@pytest.mark.parametrize("op", ["send", "stream"])
@pytest.mark.parametrize("sdk", ["python_v1", "python_v03"])
def test_a_silent_agent_does_not_time_out_a_python_client(
    clients: Clients, gateway: Gateway, agent: str, sdk: str, op: str
) -> None:
    caller = Caller(clients[sdk], "JSONRPC", gateway.url_of(agent))
    assert caller.events(op, "slow")[-1].state == "completed"


@pytest.mark.parametrize("agent", ["adk"])
def test_an_adk_agent_calls_its_tool(caller: Caller) -> None:
    task = caller.call("send", "Count me")
    assert (task.state, task.artifact) == ("completed", ["7 letters"])
    events = caller.events("stream", "And me")
    progress = [part for event in events for part in event.said if isinstance(part, dict)]
    assert [step.get("response") for step in progress] == [None, {"letters": 5}]
    assert events[-1].state == "completed"


@pytest.mark.parametrize("agent", ["everyone"])
def test_a_fan_out_collects_three_sdks_in_branch_order(caller: Caller) -> None:
    task = caller.call("send", "Refund order 42?")
    assert task.state == "completed"
    assert {"value": [{"verdict": "approve", "sdk": sdk} for sdk in SDKS]} in task.artifact


@pytest.mark.parametrize("agent", ["vote"])
def test_a_vote_is_streamed(caller: Caller) -> None:
    events = caller.events("stream", "Refund order 42?")
    assert events[-1].state == "completed"
    assert {"value": "approve"} in [part for event in events for part in event.artifact]
