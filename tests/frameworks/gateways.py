"""A gateway in front of the frameworks' agents, and what it has found out about them."""

from pathlib import Path

from clients import Json
from frameworks import Server
from harness import Gateway, eventually


def gateway_for(directory: Path, *servers: Server) -> Gateway:
    """Each agent has two flows of one branch. `NAME-first` gives its answer, and `NAME-all` a list of it."""
    config = [
        f"""
        agents.{name}.url = "{url}"
        flows.{name}-first.stages = [{{ branches = [{{ agent = "{name}" }}], reduce.kind = "first" }}]
        flows.{name}-all.stages = [{{ branches = [{{ agent = "{name}" }}], reduce.kind = "collect" }}]
        """
        for name, url in ((server.name, server.url) for server in servers)
    ]
    return Gateway(directory, "".join(config))


def report(gateway: Gateway, name: str) -> Json:
    found: Json = gateway.admin.get(f"/admin/agents/{name}").raise_for_status().json()
    return found


def await_probes(gateway: Gateway, name: str) -> None:
    """Waits for the probes that the gateway makes on its own when it first sees an agent."""
    eventually(
        f"the probes of {name}",
        lambda: any(claim["evidence"] for claim in report(gateway, name)["claims"]),
    )
