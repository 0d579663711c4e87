"""The agents, each started once, and a gateway that is told nothing about them but their URLs."""

from collections.abc import Iterator
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from frameworks import FRAMEWORKS, Framework, Server
from gateways import await_probes, gateway_for
from harness import Gateway

Servers = dict[str, Server]


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    """A test runs on every framework, unless it names its own."""
    chosen = any(mark.args[0] == "framework" for mark in metafunc.definition.iter_markers("parametrize"))
    if "framework" in metafunc.fixturenames and not chosen:
        metafunc.parametrize("framework", FRAMEWORKS)


def pytest_make_parametrize_id(val: object) -> str | None:
    return val.name if isinstance(val, Framework) else None


@pytest.fixture(scope="session")
def servers(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Servers]:
    with ExitStack() as stack:
        started = {
            it.name: stack.enter_context(closing(Server(it, tmp_path_factory.mktemp(it.name))))
            for it in FRAMEWORKS
        }
        for server in started.values():
            server.await_ready()
        yield started


@pytest.fixture
def server(servers: Servers, framework: Framework) -> Server:
    return servers[framework.name]


@pytest.fixture(scope="session")
def gateway(servers: Servers, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Gateway]:
    """Shared by most tests, so it has learned from their traffic."""
    with closing(gateway_for(tmp_path_factory.mktemp("gateway"), *servers.values())) as gateway:
        for name in servers:
            await_probes(gateway, name)
        yield gateway


@pytest.fixture
def new_gateway(server: Server, tmp_path: Path) -> Iterator[Gateway]:
    """One that has never sent this agent a message."""
    with closing(gateway_for(tmp_path, server)) as gateway:
        yield gateway
