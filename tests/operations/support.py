"""Driving the apps of these tests, and looking at them as a user would."""

import http.client
import json
import socket
import time
from pathlib import Path
from typing import NamedTuple

from tests.support.tools import missing, rbsample

APPS = Path(__file__).parent / "apps"

# Every secret in the apps and in their requests begins with this.
PLANTED = "planted"
REQUEST_ID = "0f8fad5b-d9cb-469f-a165-70867728950e"
HEADERS = {"Cookie": "sid=planted-cookie", "Authorization": "Bearer planted-bearer"}


class Server(NamedTuple):
    pid: int
    port: int
    folder: Path

    def send(self, path, method="GET", headers=()):
        """The connection, from which the response has yet to be read."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)
        body = "password=planted-form" if method == "POST" else None
        connection.request(method, f"{path}?access_token=planted-query", body, HEADERS | dict(headers))
        return connection

    def get(self, path):
        return finish(self.send(path))


def debian(name):
    found = sorted(Path("/usr").glob(f"*bin/{name}")) or sorted(
        Path("/usr").glob(f"lib/postgresql/*/bin/{name}")
    )
    return found[-1] if found else missing(f"Debian's {name}")


def finish(connection):
    status = connection.getresponse().status
    connection.close()
    return status


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.05)
    return result


def snapshot(pid, *flags):
    done = rbsample("snapshot", "-p", pid, *flags)
    assert done.returncode == 0, done.stderr
    return done.stdout


def threads_once(pid, condition):
    """The threads of `snapshot --json`, once they are as wanted."""

    def look():
        threads = json.loads(snapshot(pid, "--json"))["threads"]
        assert time.monotonic() < deadline, snapshot(pid, "--app-only")
        return condition(threads) and threads

    deadline = time.monotonic() + 15
    return wait_for(look)
