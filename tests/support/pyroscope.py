"""A stand-in for Grafana Pyroscope, on loopback.

It enforces what the "Server HTTP API" page asks of `POST /ingest`, and the real server's default limits,
and has `go tool pprof` read each body.
"""

import base64
import gzip
import queue
import re
import subprocess
import tempfile
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import parse_qsl, urlsplit

from tests.support.tools import tool

PARAMETERS = {"name", "from", "until", "format", "sampleRate", "spyName", "units", "aggregationType"}
NAME = re.compile(r"([\w./-]+)(?:\{((?:[\w.]+=[^,}]*,?)*)\})?", re.ASCII)


class Ingested(NamedTuple):
    service: str
    labels: dict
    start: int
    until: int
    text: str  # as `go tool pprof -raw` prints it

    @property
    def samples(self):
        return sum(map(int, re.findall(r"^ *(\d+) +\d+:", self.text, re.MULTILINE)))


class Refusal(Exception):
    pass


class PyroscopeServer(ThreadingHTTPServer):
    """Answers with the statuses in `failures` first, and not at all while `open` is clear."""

    def __init__(self, user=None, password=None, tenant=None, failures=()):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.authorization = user and "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()
        self.tenant = tenant
        self.failures = list(failures)
        self.requests = queue.Queue()  # the time of each
        self.ingested = queue.Queue()
        self.open = threading.Event()
        self.open.set()
        self.go = tool("go")

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.open.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        """A client that has given up is no error."""


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.requests.put(time.monotonic())
        self.server.open.wait()
        status, text = 200, ""
        try:
            self.server.ingested.put(self._ingest(body))
        except Refusal as refusal:
            status, text = refusal.args
        self.send_response(status)
        self.send_header("Location", f"{self.server.url}/elsewhere")
        self.end_headers()
        self.wfile.write(text.encode())

    def _ingest(self, body):
        server, url = self.server, urlsplit(self.path)
        query = dict(parse_qsl(url.query))
        if server.failures:
            raise Refusal(server.failures.pop(0), f"failed for {self.headers['Authorization']}")
        _require(url.path == "/ingest", 404, "page not found")
        _require(self.headers["Authorization"] == server.authorization, 401, "invalid credentials")
        _require(self.headers["X-Scope-OrgID"] == server.tenant, 401, "no org id")
        _require({"name", "from", "until"} <= query.keys() <= PARAMETERS, 400, "wrong parameters")
        _require(query.get("format") == "pprof", 422, "not folded text")
        name = NAME.fullmatch(query["name"])
        _require(name, 400, "invalid name")
        start, until = int(query["from"]), int(query["until"])
        _require(time.time() - 3600 < start <= until < time.time() + 600, 422, "outside the ingestion window")
        _require(len(gzip.decompress(body)) <= 4 << 20, 422, "the profile is too large")

        with tempfile.NamedTemporaryFile() as file:
            file.write(body)
            file.flush()
            command = [server.go, "tool", "pprof", "-raw", "-symbolize=none", file.name]
            pprof = subprocess.run(command, capture_output=True, text=True, timeout=300)
        _require(pprof.returncode == 0, 422, pprof.stderr)
        _require(re.search(r"\b(wall|cpu)/nanoseconds", pprof.stdout), 422, "no known profile type")
        _require(
            len(re.findall(r"^ *\d+ +\d+:", pprof.stdout, re.MULTILINE)) <= 16_000, 422, "too many samples"
        )
        labels = dict(pair.split("=", 1) for pair in (name[2] or "").split(",") if pair)
        return Ingested(name[1], labels, start, until, pprof.stdout)

    def log_message(self, *_):
        pass


def _require(condition, status, text):
    if not condition:
        raise Refusal(status, text)
