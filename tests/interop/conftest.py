"""One gateway with every SDK agent behind it, and a client on every SDK, shared by all tests."""

import json
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from clients import Json
from harness import DIALECTS, SDKS, Agent, Caller, Event, Gateway, Process, label, program


@pytest.fixture(scope="session")
def agents() -> Iterator[dict[str, Agent]]:
    names = [*SDKS, "adk"]
    with ExitStack() as stack, ThreadPoolExecutor() as pool:
        started = pool.map(lambda name: Agent(name, {"verdict": "approve", "sdk": name}), names)
        yield {name: stack.enter_context(closing(agent)) for name, agent in zip(names, started, strict=True)}


@pytest.fixture(scope="session")
def gateway(agents: dict[str, Agent], tmp_path_factory: pytest.TempPathFactory) -> Iterator[Gateway]:
    """Offers each SDK's agent once per binding, once more by polling, and all three in a vote."""
    config = [f'agents.adk.url = "{agents["adk"].url}"']
    for sdk, binding in DIALECTS:
        path = f"/{binding}" if len(SDKS[sdk]) > 1 else ""
        config.append(f'agents.{label(sdk, binding)}.url = "{agents[sdk].url}{path}"')
    config += [
        f'agents.{label(sdk, "poll")} = {{ url = "{agents[sdk].url}", mode = "poll" }}' for sdk in SDKS
    ]
    branches = ", ".join(f'{{ agent = "{label(sdk, SDKS[sdk][-1])}" }}' for sdk in SDKS)
    config.append(f"""
        [flows.everyone]
        stages = [{{ branches = [{branches}] }}]
        [flows.vote]
        stages = [{{ branches = [{branches}], reduce = {{ kind = "majority", path = "$.verdict" }} }}]
    """)
    with closing(Gateway(tmp_path_factory.mktemp("gateway"), "\n".join(config))) as gateway:
        yield gateway


class Clients(dict[str, Process]):
    """The client of each SDK, started on first use."""

    def __missing__(self, sdk: str) -> Process:
        self[sdk] = Process(*program("clients", sdk))
        return self[sdk]


@pytest.fixture(scope="session")
def clients() -> Iterator[Clients]:
    started = Clients()
    yield started
    for client in started.values():
        client.close()


@pytest.fixture(params=DIALECTS, ids=[f"from-{label(*dialect)}" for dialect in DIALECTS])
def caller(
    request: pytest.FixtureRequest, clients: Clients, gateway: Gateway, agent: str
) -> Iterator[Caller]:
    """Each SDK's client on each of its bindings, calling `agent` through the gateway."""
    sdk, binding = request.param
    caller = Caller(clients[sdk], binding, gateway.url_of(agent))
    yield caller
    if caller.busy:  # A failed test left a command unfinished, whose output would confuse the next.
        clients.pop(sdk).close()


class Webhook(ThreadingHTTPServer):
    """Collects the notifications that carry its token."""

    def __init__(self) -> None:
        self.events: list[Event] = []
        events, token = self.events, "webhook-token"

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self) -> None:
                body = self.rfile.read(int(self.headers["Content-Length"]))
                if self.headers["X-A2A-Notification-Token"] == token:
                    events.append(Event.parse(json.loads(body)))
                self.send_response_only(204)
                self.end_headers()

        super().__init__(("127.0.0.1", 0), Handler)
        self.config: Json = {"url": f"http://127.0.0.1:{self.server_port}/", "token": token}


@pytest.fixture
def webhook() -> Iterator[Webhook]:
    with Webhook() as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()
