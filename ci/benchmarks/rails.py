"""The Rails app of ci/workloads under puma, for benchmarks and tests."""

import os
import signal
import socket
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

APP = Path(__file__).resolve().parents[1] / "workloads" / "rails_app"
PUMA = "/usr/bin/puma"  # Debian's, which finds Debian's Rails
BOOT_SECONDS = 90

ARTICLES = "/articles"  # ActiveRecord and views; articles#index
ARTICLE = "/articles/1"  # ActiveRecord and JSON; articles#show
NAP = "/nap"  # sleeps for 50 ms; naps#show

_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@dataclass(frozen=True)
class RailsServer:
    pid: int  # of puma's master; the workers are its children
    port: int
    data: Path

    def url(self, path: str) -> str:
        return f"http://127.0.0.1:{self.port}{path}"

    def get(self, path: str) -> str:
        with _DIRECT.open(self.url(path), timeout=30) as response:
            return response.read().decode()

    def seconds_asleep(self, begin: float, end: float) -> float:
        """The time that all threads together spent in NAP's `sleep` between two time.monotonic() readings.

        A nap is logged when it ends, and includes the wait for the GVL after waking.
        """
        log = self.data / "naps.log"
        naps = [map(float, line.split()) for line in log.read_text().splitlines()] if log.exists() else []
        return sum(max(0.0, min(woke, end) - max(slept, begin)) for slept, woke in naps)


@contextmanager
def rails_server(workers: int = 2, threads: int = 5) -> Iterator[RailsServer]:
    """Runs the app on a free loopback port. Every worker has booted on entry, and none is left on exit."""
    with tempfile.TemporaryDirectory(prefix="rbsample-rails-") as folder:
        data, port = Path(folder), _free_port()
        log = data / "puma.log"
        command = [PUMA, "-w", str(workers), "-t", f"{threads}:{threads}", "--preload", "-e", "production"]
        with log.open("wb") as output:
            puma = subprocess.Popen(
                [*command, "-b", f"tcp://127.0.0.1:{port}"],
                cwd=APP,
                env={**os.environ, "BLOG_DATA": folder},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        try:
            _await_boot(puma, log, workers)
            server = RailsServer(puma.pid, port, data)
            server.get(ARTICLES)
            yield server
        finally:
            with suppress(ProcessLookupError):
                os.killpg(puma.pid, signal.SIGKILL)
            puma.wait()


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def _await_boot(puma: subprocess.Popen, log: Path, workers: int) -> None:
    deadline = time.monotonic() + BOOT_SECONDS
    while True:
        text = log.read_text()
        if "Use Ctrl-C to stop" in text and text.count(") booted") >= workers:
            return
        if puma.poll() is not None or time.monotonic() > deadline:
            raise RuntimeError(f"puma did not start:\n{text}")
        time.sleep(0.05)
