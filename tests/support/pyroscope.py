"""A stand-in for Grafana Pyroscope, on loopback.

It enforces what the "Server HTTP API" page asks of `POST /ingest` and the default limits of
pkg/validation/limits.go, answers as ingest_handler.go does, and has `go tool pprof` read each body.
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
BURST_BYTES, BYTES_PER_SECOND, MAX_DEPTH = 2 << 20, 4 << 20, 1000

PUSH_FAILED = "pushing IngestInput-pprof failed"
BACKEND_DOWN = (422, f"{PUSH_FAILED} unavailable: connection refused")
INVALID = (422, f"{PUSH_FAILED} invalid_argument: the profile has too many labels")


class Ingested(NamedTuple):
    service: str
    labels: dict
    start: int
    until: int
    text: str  # as `go tool pprof -raw` prints it

    @property
    def samples(self):
        return sum(map(int, re.findall(r"^ *(\d+) +\d+:", self.text, re.MULTILINE)))

    @property
    def stacks(self):
        """Names, outermost first, as the server stores them: without what lies beyond MAX_DEPTH."""
        locations = self.text.partition("Locations")[2]
        names = dict(re.findall(r"^ *(\d+): 0x\w+ M=\d+ (.*?) \S*:\d+", locations, re.MULTILINE))
        samples = re.findall(r"^ *\d+ +\d+: ([\d ]+)$", self.text, re.MULTILINE)
        return [[names[each] for each in reversed(ids.split())][:MAX_DEPTH] for ids in samples]


class Refusal(Exception):
    pass


class PyroscopeServer(ThreadingHTTPServer):
    """Answers with the `failures` first, and not at all while `open` is clear.

    A failure is a status, a status and a text, or the start of an answer that then goes on a byte at a time.
    """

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
        self._allowance, self._counted_at = BURST_BYTES, time.monotonic()

    def admits(self, size):
        """A token bucket."""
        now = time.monotonic()
        self._allowance = min(BURST_BYTES, self._allowance + (now - self._counted_at) * BYTES_PER_SECOND)
        self._counted_at = now
        if size > self._allowance:
            return False
        self._allowance -= size
        return True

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
        if self.server.failures and isinstance(self.server.failures[0], bytes):
            self.wfile.write(self.server.failures.pop(0))
            while True:  # until the client hangs up
                time.sleep(0.02)
                self.wfile.write(b"x")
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
            failure = server.failures.pop(0)
            status, text = failure if isinstance(failure, tuple) else (failure, "failed")
            raise Refusal(status, f"{text} for {self.headers['Authorization']}")
        _require(url.path == "/ingest", 404, "page not found")
        _require(self.headers["Authorization"] == server.authorization, 401, "invalid credentials")
        _require(self.headers["X-Scope-OrgID"] == server.tenant, 401, "no org id")
        _require({"name", "from", "until"} <= query.keys() <= PARAMETERS, 400, "wrong parameters")
        _require(query.get("format") == "pprof", 422, "parsing IngestInput failed")
        name = NAME.fullmatch(query["name"])
        _require(name, 400, "invalid name")
        start, until = int(query["from"]), int(query["until"])
        _require(time.time() - 3600 < start <= until < time.time() + 600, *INVALID)
        size = len(gzip.decompress(body)) + len(query["name"])
        _require(size <= 4 << 20, *INVALID)
        _require(server.admits(size), 429, "push rate limit (4.0 MiB) exceeded")

        with tempfile.NamedTemporaryFile() as file:
            file.write(body)
            file.flush()
            command = [server.go, "tool", "pprof", "-raw", "-symbolize=none", file.name]
            pprof = subprocess.run(command, capture_output=True, text=True, timeout=300)
        _require(pprof.returncode == 0, 422, f"parsing IngestInput-pprof failed {pprof.stderr}")
        _require(re.search(r"\b(wall|cpu)/nanoseconds", pprof.stdout), *INVALID)
        _require(len(re.findall(r"^ *\d+ +\d+:", pprof.stdout, re.MULTILINE)) <= 16_000, *INVALID)
        labels = dict(pair.split("=", 1) for pair in (name[2] or "").split(",") if pair)
        return Ingested(name[1], labels, start, until, pprof.stdout)

    def log_message(self, *_):
        pass


def _require(condition, status, text):
    if not condition:
        raise Refusal(status, text)
