"""Through the gateway, each agent gives what it gives when it is called directly."""

import json

import pytest

import script
from frameworks import CARD, Framework, Server
from harness import Gateway
from outcome import Outcome, text_of
from validity import check_card, objects
from wire import HTTP, VERSIONS, Proxied

each_op = pytest.mark.parametrize("op", ["send", "stream"])
each_version = pytest.mark.parametrize("version", VERSIONS)


def hello(server: Server, op: str) -> Outcome:
    direct = server.say(op, "hello")
    assert (direct.state, direct.answer.strip()) == ("completed", script.answer(1, "hello"))
    return direct


def assert_same_answer(proxied: Outcome, direct: Outcome) -> None:
    assert (proxied.state, proxied.answer) == (direct.state, direct.answer)


@each_version
def test_a_blocking_call(server: Server, gateway: Gateway, version: str) -> None:
    direct, proxied = hello(server, "send"), Proxied(gateway, server.name, version).say("send", "hello")
    assert_same_answer(proxied, direct)
    # Most clients put a line break or a space between parts.
    assert len(proxied.parts) <= len(direct.parts)


@each_version
def test_a_stream(server: Server, gateway: Gateway, version: str) -> None:
    agent = Proxied(gateway, server.name, version)
    direct, proxied = hello(server, "stream"), agent.say("stream", "hello")
    assert_same_answer(proxied, direct)
    assert_same_answer(agent.get(proxied.task_id), direct)
    assert (len(direct.updates) > 1) == server.framework.streams_tokens
    assert len(proxied.updates) > 1 or not server.framework.streams_tokens


@each_op
def test_the_first_call_to_an_agent(server: Server, new_gateway: Gateway, op: str) -> None:
    assert_same_answer(Proxied(new_gateway, server.name).say(op, "hello"), hello(server, op))


@each_op
def test_a_second_turn(framework: Framework, server: Server, gateway: Gateway, op: str) -> None:
    direct = server.say(op, "again", contextId=hello(server, op).context_id)
    assert direct.answer.strip() == script.answer(2 if framework.remembers_turns else 1, "again")

    agent = Proxied(gateway, server.name)
    first = agent.say(op, "hello")
    second = agent.say(op, "again", contextId=first.context_id)
    assert second.context_id == first.context_id
    assert_same_answer(second, direct)
    assert "hello" not in json.dumps(agent.get(second.task_id).replies), "a task has only its own turn"


@each_op
def test_the_history_says_nothing_twice(server: Server, gateway: Gateway, op: str) -> None:
    agent = Proxied(gateway, server.name)
    task = agent.get(agent.say(op, "hello").task_id)
    said = " ".join(text_of(message["parts"]) for message in task.said).split()
    assert task.state == "completed"
    assert [word for word in script.answer(1, "hello").split() if said.count(word) > 1] == []


@each_version
def test_a_caller_sees_only_its_own_ids(server: Server, gateway: Gateway, version: str) -> None:
    agent = Proxied(gateway, server.name, version)
    streamed = agent.say("stream", "hello")
    seen = list(objects([streamed.replies, agent.get(streamed.task_id).replies]))
    assert {it["taskId"] for it in seen if "taskId" in it} == {streamed.task_id}
    assert {it["contextId"] for it in seen if "contextId" in it} == {streamed.context_id}


@each_op
@each_version
def test_a_failure(framework: Framework, server: Server, gateway: Gateway, op: str, version: str) -> None:
    direct = server.say("stream", "boom")
    assert (direct.state, script.CAUSE in direct.cause) == (framework.fails_as, framework.tells_cause)

    proxied = Proxied(gateway, server.name, version).say(op, "boom")
    assert proxied.state == direct.state == server.say(op, "boom").state
    # A framework may word the same cause differently in a stream and in a blocking reply.
    assert (script.CAUSE if framework.tells_cause else direct.cause) in proxied.cause
    assert proxied.artifacts == direct.artifacts == {}


@each_version
def test_a_flow(server: Server, gateway: Gateway, version: str) -> None:
    direct, flow = (
        hello(server, "send"),
        Proxied(gateway, f"{server.name}-first", version).say("send", "hello"),
    )
    assert flow.state == "completed"
    data, *text = flow.artifact("result")
    assert data["data"]["value"] == direct.answer
    assert text_of(text) == direct.answer


def test_a_flow_whose_branch_fails(framework: Framework, server: Server, gateway: Gateway) -> None:
    direct, flow = server.say("stream", "boom"), Proxied(gateway, f"{server.name}-first").say("send", "boom")
    if direct.state == "completed" and flow.state == "completed":
        assert not flow.artifact("result")[0]["data"]["value"], "the agent gave no answer"
    else:
        assert flow.state == "failed"
        assert (script.CAUSE if framework.tells_cause else direct.cause) in json.dumps(flow.replies)


@each_op
def test_a_question_from_langgraph(servers: dict[str, Server], gateway: Gateway, op: str) -> None:
    for agent in servers["langgraph"].direct, Proxied(gateway, "langgraph"):
        asked = agent.say(op, "askme")
        assert asked.state == "input-required"
        assert script.QUESTION in json.dumps([asked.status, asked.parts])
        answered = agent.say(op, "large", taskId=asked.task_id, contextId=asked.context_id)
        assert (answered.task_id, answered.state) == (asked.task_id, "completed")
        assert answered.answer == script.answer(2, "large")


def test_the_published_card_is_valid(server: Server, gateway: Gateway) -> None:
    card = HTTP.get(gateway.url_of(server.name) + CARD).raise_for_status().json()
    check_card(card)
    assert card["capabilities"]["streaming"]
