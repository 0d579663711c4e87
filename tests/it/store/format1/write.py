"""Has a gateway of store format 1 (commit e99dc0d) write the fixtures beside this file.

    write.py GATEWAY                 writes sqlite.sql and sqlite.json
    write.py GATEWAY POSTGRES_URL    writes postgres.sql and postgres.json, given an empty database

It needs libfaketime, and pg_dump for PostgreSQL.
"""

import json
import os
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import threading
import time
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

HERE = Path(__file__).parent
KEY = "tester-key-0123456789abcdef012345"
TOKEN = "admin-token-0123456789abcdef01234"
STATES = {"done": "COMPLETED", "ask": "INPUT_REQUIRED"}
remote_tasks = {}


class Agent(BaseHTTPRequestHandler):
    """Completes, asks back or works for ever, by the first word. Cancels and webhooks meet an outage."""

    def reply(self, status: int, body: bytes) -> None:
        self.send_response(status)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def do_GET(self) -> None:
        self.reply(200, (HERE / "card.json").read_bytes())

    def do_POST(self) -> None:
        call = json.loads(self.rfile.read(int(self.headers["content-length"])))
        if call.get("method") == "SendMessage":
            parts = call["params"]["message"]["parts"]
            word = parts[0]["text"].split()[0]
            task = {"id": f"{word}-{len(remote_tasks)}", "contextId": "theirs"}
            task["status"] = {"state": "TASK_STATE_" + STATES.get(word, "WORKING")}
            task["artifacts"] = [{"artifactId": "out", "parts": parts}] if word == "done" else []
            remote_tasks[task["id"]] = task
            result = {"task": task}
        elif call.get("method") == "GetTask":
            result = remote_tasks[call["params"]["id"]]
        else:
            return self.reply(503, b"")
        self.reply(200, json.dumps({"jsonrpc": "2.0", "id": call["id"], "result": result}).encode())

    def log_message(self, *_: object) -> None:
        pass


def post(url: str, token: str, body: dict) -> dict:
    headers = {"authorization": f"Bearer {token}", "a2a-version": "1.0", "content-type": "application/json"}
    return json.load(urllib.request.urlopen(urllib.request.Request(url, json.dumps(body).encode(), headers)))


def rpc(agent: str, method: str, params: dict) -> dict:
    call = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
    return post(f"http://127.0.0.1:9715/agents/{agent}", KEY, call)["result"]


def send(agent: str, text: str, *more_parts: dict, **configuration: object) -> dict:
    message = {"messageId": text, "role": "ROLE_USER", "parts": [{"text": text}, *more_parts]}
    return rpc(agent, "SendMessage", {"message": message, "configuration": configuration})["task"]


def start(directory: Path, **variables: str) -> subprocess.Popen:
    gateway = subprocess.Popen([sys.argv[1], "serve"], cwd=directory, env=os.environ | variables)
    time.sleep(2)
    return gateway


def write_tasks(directory: Path) -> dict:
    # Repeats are detected for an hour, so this task is made in the far future.
    faketime = str(next(Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1")))
    gateway = start(directory, LD_PRELOAD=faketime, FAKETIME="+60y", DONT_FAKE_MONOTONIC="1")
    try:
        tasks = {"repeated": send("a", "done once")}
    finally:
        gateway.terminate()
        gateway.wait()
    gateway = start(directory)
    try:
        webhook = {"url": "http://127.0.0.1:9714/hook"}
        tasks["done"] = send("a", "done", {"data": {"n": 2**70}, "future": [1]})
        tasks["owes_webhook"] = send("a", "done and told", taskPushNotificationConfig=webhook)
        tasks["asked"] = send("a", "ask")
        tasks["working"] = send("a", "work", returnImmediately=True)
        tasks["canceling"] = send("a", "cancel", returnImmediately=True)
        time.sleep(1)
        rpc("a", "CancelTask", {"id": tasks["canceling"]["id"]})
        post("http://127.0.0.1:9716/admin/callers/suspended/suspend", TOKEN, {})
        tasks["flow"] = send("f", "work in a flow", returnImmediately=True)
        time.sleep(0.2)
    finally:
        gateway.kill()
        gateway.wait()
    return tasks


def dump_sqlite(path: Path) -> list[str]:
    db = sqlite3.connect(path)
    pragmas = [
        f"PRAGMA {p} = {db.execute(f'PRAGMA {p}').fetchone()[0]};" for p in ("application_id", "user_version")
    ]
    return [*pragmas, *db.iterdump()]


def dump_postgres(url: str) -> list[str]:
    dump = subprocess.check_output(["pg_dump", "--inserts", "--no-owner", "--no-privileges", url], text=True)
    return [line for line in dump.splitlines() if line and not line.startswith(("--", "\\", "SET "))]


def main() -> None:
    url = sys.argv[2] if len(sys.argv) > 2 else None
    threading.Thread(
        target=ThreadingHTTPServer(("127.0.0.1", 9714), Agent).serve_forever, daemon=True
    ).start()
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        shutil.copy(HERE / "key.pem", directory)
        (directory / "gateway.toml").write_text(
            "server.listen = '127.0.0.1:9715'\n"
            f"admin = {{ listen = '127.0.0.1:9716', token = '{TOKEN}' }}\n"
            f"store.url = '{url or 'sqlite://gateway.db'}'\n"
            f"callers.tester.api_key = '{KEY}'\ncallers.tester.agents = ['*']\n"
            "callers.tester.internal = true\n"
            f"callers.suspended = {{ api_key = 'other-{KEY}', agents = ['*'] }}\n"
            + (HERE / "gateway.toml").read_text()
        )
        tasks = write_tasks(directory)
        lines = dump_postgres(url) if url else dump_sqlite(directory / "gateway.db")
    store = "postgres" if url else "sqlite"
    (HERE / f"{store}.sql").write_text("\n".join(lines) + "\n")
    (HERE / f"{store}.json").write_text(json.dumps(tasks) + "\n")


main()
