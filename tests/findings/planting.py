"""Runs the app in shop/ on Puma, Sidekiq, PostgreSQL and Redis, and plants causes in it under load."""

import http.client
import json
import os
import signal
import subprocess
import threading
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple

import psutil

from tests.operations.conftest import running, running_postgres
from tests.operations.support import debian, free_port, wait_for
from tests.support.tools import rbsample

APP = Path(__file__).parent / "shop"
THREADS = 8


class Cause(NamedTuple):
    kind: str
    operation: str | None
    clients: tuple = ()  # for each: a path, and the seconds between its requests
    on_sidekiq: bool = False
    spoils_worker: bool = False

    @property
    def lines(self):
        """Those of the app that are marked as the cause. A cause that has no line gives None."""
        return [
            f"{path.relative_to(APP)}:{number}"
            for path in APP.rglob("*.rb")
            for number, text in enumerate(path.read_text().splitlines(), 1)
            if text.endswith(f"# cause: {self.kind}")
        ] or [None]

    def is_found_in(self, finding):
        is_of_operation = self.operation in (None, finding["operation"])
        return finding["kind"] == self.kind and finding["line"] in self.lines and is_of_operation


def _web(kind, action, clients=1, pause=0.1, **options):
    return Cause(kind, f"troubles#{action}", ((f"/{action}", pause),) * clients, **options)


def _job(kind, name, pause=0.1):
    return Cause(kind, f"{name.title()}Job", ((f"/jobs/{name}", pause),), on_sidekiq=True)


CAUSES = {
    "n_plus_one": Cause("n_plus_one", "orders#index", (("/orders", 0.1),)),
    "slow_query": _web("slow_query", "revenue"),
    "slow_call": _web("slow_call", "charge"),
    "hot_code": _web("hot_code", "search", clients=4),
    "gvl_contention": Cause("gvl_contention", None, (("/warm", 600),), spoils_worker=True),
    "lock_contention": _web("lock_contention", "rates", clients=4, pause=0),
    "pool_exhausted": _web("pool_exhausted", "label", clients=4, pause=0),
    "saturated": Cause("saturated", None, (("/quote", 0),) * 3 * THREADS),
    "stuck": _web("stuck", "track", spoils_worker=True),
    "deadlock": Cause("deadlock", None, (("/reserve", 600), ("/refund", 600)), spoils_worker=True),
    "gc_pressure": _web("gc_pressure", "thumbnail", pause=0.02, spoils_worker=True),
    "memory_growth": _web("memory_growth", "remember", spoils_worker=True),
    "cpu_starved": Cause("cpu_starved", None, (("/products", 0),)),
    "n_plus_one_job": _job("n_plus_one", "export"),
    "slow_query_job": _job("slow_query", "revenue"),
    "slow_call_job": _job("slow_call", "charge"),
    "hot_code_job": _job("hot_code", "reindex"),
}
_HEALTHY = (("/products", 0.1), ("/products/7", 0.1), ("/jobs/receipt", 0.1))


class _Gateway(BaseHTTPRequestHandler):
    """Answers after as many milliseconds as the path says."""

    def do_GET(self):
        self.server.closing.wait(int(self.path[1:]) / 1000)
        with suppress(OSError):
            self.send_response(204)
            self.end_headers()

    def log_message(self, *_):
        pass


@contextmanager
def _gateway():
    with ThreadingHTTPServer(("127.0.0.1", 0), _Gateway) as server:
        server.closing = threading.Event()
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server.server_port
        finally:
            server.closing.set()
            server.shutdown()


class Shop(ExitStack):
    def __init__(self, folder):
        super().__init__()
        self.folder = folder

    def start(self):
        database, redis, self._port = self.enter_context(running_postgres()), free_port(), free_port()
        url = f"postgresql://test@127.0.0.1:{database.port}/postgres"
        subprocess.run([debian("psql"), "-q", "-f", APP / "config/seed.sql", url], check=True)
        self._run([debian("redis-server"), "--bind", "127.0.0.1", "--port", redis, "--save", ""], redis)
        self.env = {
            "DATABASE_URL": f"{url}?pool={THREADS}",
            "REDIS_URL": f"redis://127.0.0.1:{redis}",
            "GATEWAY": str(self.enter_context(_gateway())),
            "RAILS_ENV": "production",
        }
        # With --preload, a worker that a cause has spoilt is replaced in a moment.
        flags = ["-w", 1, "--preload", "-t", f"{THREADS}:{THREADS}", "-b", f"tcp://127.0.0.1:{self._port}"]
        self.puma = self._run([debian("puma"), *flags, APP / "config.ru"], self._port, env=self.env).pid
        self._warm_up()
        return self

    @cached_property
    def sidekiq(self):
        pid = self._run([debian("sidekiq"), "-c", 4, "-r", APP / "config/environment.rb"], env=self.env).pid
        self._await_jobs()
        return pid

    def _await_jobs(self):
        wait_for(lambda: not self._redis("keys", "open:*"), 200)

    def _redis(self, *command):
        return subprocess.check_output([debian("redis-cli"), "-u", self.env["REDIS_URL"], *command]).strip()

    def explain(self, names, seconds, *flags, on_sidekiq=False):
        """The JSON of `rbsample explain`, with those causes planted among healthy requests and jobs."""
        causes = [CAUSES[name] for name in names]
        pid = self.sidekiq if on_sidekiq or any(cause.on_sidekiq for cause in causes) else self.puma
        with self.planted(causes):
            done = rbsample("explain", "-p", pid, "-d", seconds, "--json", *flags, timeout=120)
        assert done.returncode == 0, done.stderr
        if pid != self.puma:
            self._await_jobs()
        return json.loads(done.stdout)

    @contextmanager
    def planted(self, causes):
        stop = threading.Event()
        wanted = [*_HEALTHY, *(client for cause in causes for client in cause.clients)]
        clients = [threading.Thread(target=self._ask_until, args=(stop, *each)) for each in wanted]
        with ExitStack() as rivals:
            if is_starved := CAUSES["cpu_starved"] in causes:
                self._crowd_out(rivals)
            for client in clients:
                client.start()
            try:
                yield
            finally:
                stop.set()
                if is_spoilt := is_starved or any(cause.spoils_worker for cause in causes):
                    self._worker().send_signal(signal.SIGKILL)
                for client in clients:
                    client.join()
        if is_spoilt:
            self._redis("del", "open:ReceiptJob")  # the worker may have died before it queued that job
            self._warm_up()

    def _crowd_out(self, rivals):
        cpu = min(os.sched_getaffinity(0))
        for thread in self._worker().threads():
            os.sched_setaffinity(thread.id, {cpu})
        for _ in range(6):
            spin = ["taskset", "-c", cpu, "sh", "-c", "while :; do :; done"]
            rivals.enter_context(running(self.folder, spin))
        self._worker().nice(10)

    def _worker(self):
        (worker,) = psutil.Process(self.puma).children()
        return worker

    def _run(self, command, port=None, **options):
        return self.enter_context(running(self.folder, command, port, **options))

    def _warm_up(self):
        for path, _ in (*_HEALTHY * THREADS, ("/orders", 0)):
            assert self._get(path) == 200, path

    def _ask_until(self, stop, path, pause):
        while not stop.is_set():
            with suppress(OSError, http.client.HTTPException):  # its worker was killed
                self._get(path)
            stop.wait(pause)

    def _get(self, path):
        connection = http.client.HTTPConnection("127.0.0.1", self._port, timeout=100)
        try:
            connection.request("GET", path, headers={"Connection": "close"})
            return connection.getresponse().status
        finally:
            connection.close()


def beyond_the_machine(findings):
    """On a busy machine `cpu_starved` is true, whatever was planted."""
    return [each for each in findings if each["kind"] != "cpu_starved"]
