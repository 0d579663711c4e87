"""Reads replies as a patient client does, in any mix of the two versions, into what the caller learns."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from clients import Json

WRAPPERS = ["task", "message", "statusUpdate", "artifactUpdate"]


def text_of(parts: Iterable[Json]) -> str:
    return "".join(part.get("text", "") for part in parts)


def plain(name: str) -> str:
    """A state or a role as 0.3 spells it."""
    return name.removeprefix("TASK_STATE_").removeprefix("ROLE_").lower().replace("_", "-")


@dataclass
class Outcome:
    task_id: str | None = None
    context_id: str | None = None
    # A JSON-RPC error counts as `failed`.
    state: str | None = None
    error: str = ""
    status: list[Json] = field(default_factory=list)
    artifacts: dict[str, Json] = field(default_factory=dict)
    # The agent's messages in the last Task's history, or its bare reply.
    said: list[Json] = field(default_factory=list)
    # The text of each event that brought any, other than a Task.
    updates: list[str] = field(default_factory=list)
    replies: list[Json] = field(default_factory=list, repr=False)

    @staticmethod
    def of(replies: Iterable[Json]) -> "Outcome":
        return Outcome().read(replies)

    def read(self, replies: Iterable[Json]) -> "Outcome":
        for reply in replies:
            self._apply(reply)
        return self

    def read_until(self, replies: Iterator[Json], words: str) -> "Outcome":
        """Reads until `words` have come, and leaves the stream open."""
        while words not in "".join(self.updates):
            reply = next(replies, None)
            assert reply, f"the stream ended before {words!r}: {self}"
            self._apply(reply)
        return self

    def _apply(self, reply: Json) -> None:
        self.replies.append(reply)
        if "error" in reply:
            self.state, self.error = "failed", reply["error"]["message"]
            return
        result = reply["result"]
        event = next((result[key] for key in WRAPPERS if key in result), result)
        self.task_id = self.task_id or event.get("id") or event.get("taskId")
        self.context_id = self.context_id or event.get("contextId")
        if status := event.get("status"):
            self.state, self.status = plain(status["state"]), status.get("message", {}).get("parts", [])
        if "id" in event:
            self.artifacts |= {artifact["artifactId"]: artifact for artifact in event.get("artifacts", [])}
            self.said = [message for message in event.get("history", []) if plain(message["role"]) == "agent"]
            return
        if artifact := event.get("artifact"):
            earlier = self.artifacts.get(artifact["artifactId"], {}) if event.get("append") else {}
            parts = earlier.get("parts", []) + artifact["parts"]
            self.artifacts[artifact["artifactId"]] = earlier | artifact | {"parts": parts}
        elif not status:
            self.said = [event]
        if text := text_of(self.status if status else (artifact or event)["parts"]):
            self.updates.append(text)

    @property
    def running(self) -> bool:
        return self.state in ("submitted", "working")

    @property
    def parts(self) -> list[Json]:
        """The answer: the artifacts, else the closing message, else the last thing that the agent said."""
        delivered = [part for artifact in self.artifacts.values() for part in artifact["parts"]]
        return delivered or self.status or (self.said[-1]["parts"] if self.said else [])

    @property
    def answer(self) -> str:
        return text_of(self.parts)

    @property
    def cause(self) -> str:
        return self.error or text_of(self.status)

    def artifact(self, name: str) -> list[Json]:
        [parts] = [artifact["parts"] for artifact in self.artifacts.values() if artifact.get("name") == name]
        return list(parts)
