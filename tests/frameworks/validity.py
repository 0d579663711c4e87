"""Checks what the gateway writes against the official Python SDK's types."""

import re
from collections.abc import Iterator
from typing import Any

from a2a.compat.v0_3 import types as v03
from a2a.utils.proto_utils import validate_proto_required_fields
from google.protobuf.json_format import ParseDict
from pydantic import BaseModel

from a2a import types as v1
from clients import Json

RESULTS_V1 = {"send": v1.SendMessageResponse, "stream": v1.StreamResponse, "get": v1.Task, "cancel": v1.Task}
REPLIES_V03: dict[str, type[BaseModel]] = {
    "send": v03.SendMessageSuccessResponse,
    "stream": v03.SendStreamingMessageSuccessResponse,
    "get": v03.GetTaskSuccessResponse,
    "cancel": v03.CancelTaskSuccessResponse,
}


def check_reply(version: str, op: str, reply: Json) -> None:
    if "error" in reply:
        v03.JSONRPCErrorResponse.model_validate(reply)
        return
    if version == "1.0":
        # Parsing refuses unknown fields and enum names, but not missing fields.
        assert missing(ParseDict(reply["result"], RESULTS_V1[op]())) == []
    else:
        # Pydantic drops unknown fields and supplies a missing `kind`. Writing the reply back shows both.
        parsed = REPLIES_V03[op].model_validate(reply)
        assert parsed.model_dump(mode="json", exclude_none=True) == reply
    for holder in objects(reply["result"]):
        assert holder.get("parts") != [], f"no parts in {holder}"


def check_card(card: Json) -> None:
    """One card serves both versions, and each ignores the other's fields."""
    parsed = ParseDict(card, v1.AgentCard(), ignore_unknown_fields=True)
    # Skills are the agent's own claims. Where it lists none, or no tags, the gateway has none to publish.
    assert [field for field in missing(parsed) if not re.fullmatch(r"skills(\[\d+]\.tags)?", field)] == []
    v03.AgentCard.model_validate(card)


def missing(message: Any) -> list[str]:
    """The required fields that are absent or empty."""
    try:
        validate_proto_required_fields(message)
    except v1.InvalidParamsError as error:
        return [fault["field"] for fault in (error.data or {})["errors"]]
    return []


def objects(value: Any) -> Iterator[Json]:
    """The protocol's own objects in `value`, without the free-form data in them."""
    if isinstance(value, list):
        for item in value:
            yield from objects(item)
    elif isinstance(value, dict):
        yield value
        yield from objects([item for key, item in value.items() if key not in ("data", "metadata")])
