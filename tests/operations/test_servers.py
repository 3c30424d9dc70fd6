"""How full a server is, against what its clients see."""

import json
import re
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from statistics import fmean
from threading import Event

import pytest

import rbsample
from tests.operations.conftest import running
from tests.operations.support import APPS, debian, free_port, snapshot, wait_for

APP = 'run ->(env) { sleep Float(env["PATH_INFO"][1..]); [200, { "content-length" => "0" }, []] }'
SERVICE_SECONDS, CLIENTS = 0.04, 12


def ask(address, seconds):
    client = socket.socket(socket.AF_UNIX if isinstance(address, str) else socket.AF_INET)
    client.connect(address)
    client.sendall(b"GET /%g HTTP/1.0\r\n\r\n" % seconds)
    return client


@contextmanager
def crowd(address):
    """Clients that ask again as soon as they are answered. Gives the seconds that each answer took."""
    times, is_over = [], Event()

    def keep_asking():
        while not is_over.is_set():
            began = time.monotonic()
            with ask(address, SERVICE_SECONDS) as client:
                client.recv(4096)
            times.append(time.monotonic() - began)

    with ThreadPoolExecutor(CLIENTS) as pool:
        clients = [pool.submit(keep_asking) for _ in range(CLIENTS)]
        try:
            wait_for(lambda: len(times) > CLIENTS)
            times.clear()
            yield times
        finally:
            is_over.set()
        for client in clients:
            client.result()


@pytest.mark.parametrize("name", ["Puma", "Unicorn"])
def test_time_in_the_queue_is_what_clients_see_beyond_a_requests_own(name, every_stack, tmp_path):
    (tmp_path / "config.ru").write_text(APP)
    (tmp_path / "unicorn.rb").write_text("worker_processes 2")
    port = free_port()
    flags = {
        "Puma": ["-t", "1:1", "-b", f"tcp://127.0.0.1:{port}"],
        "Unicorn": ["-E", "none", "-c", "unicorn.rb", "-l", f"127.0.0.1:{port}"],
    }
    with (
        running(tmp_path, every_stack.command(name.lower(), *flags[name]), port) as process,
        crowd(("127.0.0.1", port)) as times,
        rbsample.attach(process.pid, duration=3.5, subprocesses=True) as sampler,
    ):
        recording = sampler.record()
        clients_saw = fmean(times)
    recording.write(report := tmp_path / "report.md")
    (server,) = recording.servers()
    own = fmean(it.duration for it in recording.operations() if not (it.began_earlier or it.unfinished))
    workers = {"Puma": 1, "Unicorn": 2}[name]
    assert (server.name, server.capacity, len(server.pids)) == (name, workers, workers)
    assert server.utilisation >= 0.75 and server.gvl_held < 0.5
    assert server.queue_seconds + own == pytest.approx(clients_saw, rel=0.15)
    assert re.search(rf"^- {name}, with {workers} .* A request spent .* ms there", report.read_text(), re.M)


def test_a_snapshot_counts_those_that_wait_at_a_unix_socket(every_stack, tmp_path):
    (tmp_path / "config.ru").write_text(APP)
    path = tmp_path / "socket"
    command = every_stack.command("puma", "-t", "2:2", "-b", f"unix://{path}")
    with running(tmp_path, command) as process, ExitStack() as clients:

        def load():
            return json.loads(snapshot(process.pid, "--json"))["server"]

        wait_for(path.exists)
        idle = {"name": "Puma", "busy": 0, "capacity": 2, "queued": 0, "backlog": 0, "queue_seconds": None}
        assert wait_for(load) == idle
        for _ in range(7):
            clients.enter_context(ask(str(path), 999))
        full = wait_for(lambda: (it := load())["busy"] == 2 and it)
        assert full["queued"] + full["backlog"] == 5
        assert "\nPuma: 2 of 2 busy, " in snapshot(process.pid)


def test_sidekiqs_jobs_say_how_long_they_were_queued(every_stack, tmp_path):
    port, log = free_port(), tmp_path / "waits"
    redis = [debian("redis-server"), "--bind", "127.0.0.1", "--port", port, "--save", ""]
    sidekiq = every_stack.command("sidekiq", "-c", 2, "-r", APPS / "queued_jobs.rb")
    with (
        running(tmp_path, redis, port),
        running(tmp_path, sidekiq, env={"REDIS_URL": f"redis://127.0.0.1:{port}"}) as process,
    ):
        wait_for(lambda: log.exists() and len(log.read_text().split()) > 6)  # the first six waited less
        with rbsample.attach(process.pid, duration=3) as sampler:
            recording = sampler.record()
    (server,) = recording.servers()
    assert (server.name, server.capacity, server.backlog) == ("Sidekiq", 2, None)
    assert server.utilisation >= 0.75
    assert server.queue_seconds == pytest.approx(fmean(map(float, log.read_text().split()[6:])), rel=0.15)
