"""Agno's `A2AClient`."""

from agno.client.a2a import A2AClient

from callers import Call, run


async def ask(call: Call) -> str:
    client = A2AClient(call.url, protocol="rest" if call.protocol == "rest" else "json-rpc")
    if not call.stream:
        return (await client.send_message(call.text, headers=call.headers)).content
    events = [event async for event in client.stream_message(call.text, headers=call.headers)]
    # A closing Task repeats the tokens, so it is read only when there were none.
    tokens = [event.content or "" for event in events if event.is_content]
    return "".join(tokens) or events[-1].content or ""


if __name__ == "__main__":
    run(ask)
