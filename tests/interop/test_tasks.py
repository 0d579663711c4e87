"""The life of a task, from every SDK's client to every SDK's agent, on every pair of bindings."""

from uuid import uuid4

import pytest

from conftest import Webhook
from harness import DIALECTS, SDKS, Agent, Caller, Event, Gateway, eventually, label

AGENTS = {label(sdk, how): sdk for sdk, how in [*DIALECTS, *((sdk, "poll") for sdk in SDKS)]}
pytestmark = pytest.mark.parametrize("agent", AGENTS, ids=[f"to-{name}" for name in AGENTS])


def test_a_blocking_send_carries_text_data_and_files(caller: Caller) -> None:
    data = {"order": 42, "items": [{"sku": "é-1", "price": 9.5}]}
    file = {"raw": "AAH+/w==", "filename": "scan.bin", "mediaType": "application/octet-stream"}
    task = caller.call("send", "echo", {"data": data}, file)
    assert task.state == "completed"
    assert task.artifact == ["echo", data, ("scan.bin", "application/octet-stream", "AAH+/w==")]
    assert caller.call("get", taskId=task.task_id) == task


def test_a_stream_is_a_task_then_its_updates(caller: Caller) -> None:
    first, *updates = events = caller.events("stream", "chunks one two three")
    assert first.kind == "task"
    assert {update.kind for update in updates} <= {"status", "artifact"}
    assert [word for event in events for word in event.artifact] == ["one", "two", "three"]
    assert events[-1].state == "completed"


@pytest.mark.parametrize("op", ["send", "stream"])
def test_a_bare_message_stays_a_message(caller: Caller, op: str) -> None:
    reply = caller.call(op, "reply hello")
    assert (reply.kind, reply.said) == ("message", ["hello"])


@pytest.mark.parametrize("op", ["send", "stream"])
def test_an_agent_asks_back(caller: Caller, op: str) -> None:
    question = caller.events(op, "ask")[-1]
    assert (question.state, question.said) == ("input-required", ["Which order?"])
    last = caller.events(op, "echo order 42", taskId=question.task_id)[-1]
    assert (last.task_id, last.state) == (question.task_id, "completed")
    assert caller.call("get", taskId=question.task_id).artifact == ["echo order 42"]


def test_a_cancel_reaches_the_agent(caller: Caller, agents: dict[str, Agent], agent: str) -> None:
    text = f"wait {uuid4()}"
    task = caller.call("start", text)
    caller.await_state(task.task_id, "working")
    caller.call("cancel", taskId=task.task_id)
    caller.await_state(task.task_id, "canceled")
    eventually("the agent to stop", lambda: f"canceled {text}" in agents[AGENTS[agent]].lines)


def test_a_subscriber_sees_the_end(caller: Caller, gateway: Gateway) -> None:
    task = caller.call("start", "wait")
    caller.await_state(task.task_id, "working")
    events = map(Event.parse, caller.perform("subscribe", taskId=task.task_id))
    first = next(events)
    assert (first.kind, first.state) == ("task", "working")
    gateway.admin.post(f"/admin/tasks/{task.task_id}/cancel").raise_for_status()
    assert list(events)[-1].state == "canceled"


@pytest.mark.parametrize("registered", ["in-the-send", "later"])
def test_a_webhook_hears_the_end(caller: Caller, webhook: Webhook, registered: str) -> None:
    if registered == "later":
        task = caller.call("send", "ask")
        caller.events("watch", taskId=task.task_id, webhook=webhook.config)
        caller.call("start", "echo pushed", taskId=task.task_id)
    else:
        task = caller.call("start", "echo pushed", webhook=webhook.config)
    eventually("the last notification", lambda: any(event.state == "completed" for event in webhook.events))
    assert {event.task_id for event in webhook.events} == {task.task_id}
    assert ["echo pushed"] in [event.artifact for event in webhook.events]
