"""Debian's servers, each on a loopback port of its own and with a folder of its own."""

import getpass
import os
import shutil
import signal
import socket
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import pytest

from tests.operations.support import APPS, Server, debian, free_port, wait_for


@contextmanager
def running(folder, command, port=None, stop=signal.SIGKILL, env=(), **options):
    with tempfile.NamedTemporaryFile(dir=folder) as log:
        process = subprocess.Popen(
            list(map(str, command)),
            cwd=folder,
            env={**os.environ, **{key: str(value) for key, value in dict(env).items()}},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
            **options,
        )

        def is_listening():
            assert process.poll() is None, Path(log.name).read_text()
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", port)) == 0

        try:
            if port:
                wait_for(is_listening)
            yield Server(process.pid, port, Path(folder))
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, stop)
            process.wait()


@pytest.fixture
def stack(every_stack):
    """Where the programs in Ruby come from. A module whose tests are slow may narrow it."""
    return every_stack


@pytest.fixture
def serve(tmp_path, stack):
    """Starts a server, and ends it and its workers after the test."""

    def serve(name, *arguments, **options):
        is_ruby = name in ("puma", "ruby", "sidekiq", "unicorn")
        command = stack.command(name, *arguments) if is_ruby else [debian(name), *arguments]
        return servers.enter_context(running(tmp_path, command, **options))

    with ExitStack() as servers:
        yield serve


class Peer:
    """A server that keeps its clients waiting."""

    def __init__(self, listener):
        self._listener = listener
        self.port = listener.getsockname()[1]
        self.clients = []

    def accept(self, count=1):
        for _ in range(count):
            self.clients.append(self._listener.accept()[0])
            self.clients[-1].recv(4096)

    def answer(self):
        while self.clients:
            with self.clients.pop() as client:
                client.sendall(b"HTTP/1.0 200 OK\r\n\r\n")


@pytest.fixture
def peer():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(30)
        peer = Peer(listener)
        yield peer
        for client in peer.clients:
            client.close()


@pytest.fixture
def postgres():
    with running_postgres() as server:
        yield server


@contextmanager
def running_postgres():
    with tempfile.TemporaryDirectory(prefix="rbsample-pg-") as folder:
        user = {"user": "nobody"} if os.geteuid() == 0 else {}  # it refuses to run as root
        if user:
            shutil.chown(folder, **user)
        data, port = f"{folder}/data", free_port()
        create = [debian("initdb"), "--no-sync", "--auth=trust", "--username=test", data]
        subprocess.run(create, check=True, capture_output=True, cwd=folder, **user)
        command = [debian("postgres"), "-D", data, "-h", "127.0.0.1", "-p", port, "-k", folder, "-F"]
        with running(folder, command, port, signal.SIGQUIT, **user) as server:
            ready = [debian("pg_isready"), "-q", "-h", folder, "-p", str(port)]
            wait_for(lambda: subprocess.run(ready).returncode == 0)
            yield server


@pytest.fixture
def mariadb():
    """Its URL. It needs no system tables, since it checks no passwords on its empty database."""
    with tempfile.TemporaryDirectory(prefix="rbsample-maria-") as folder:
        port = free_port()
        Path(folder, "shop").mkdir()
        flags = [f"--datadir={folder}", f"--socket={folder}/socket", "--skip-grant-tables"]
        flags += ["--bind-address=127.0.0.1", f"--port={port}", "--skip-name-resolve"]
        flags += ["--skip-innodb", "--default-storage-engine=MyISAM", f"--user={getpass.getuser()}"]
        with running(folder, [debian("mariadbd"), "--no-defaults", *flags], port):
            yield f"mysql2://test@127.0.0.1:{port}/shop?encoding=utf8mb4"


@pytest.fixture
def rails(serve, peer):
    def rails(database_url):
        port = free_port()
        env = {"RAILS_ENV": "production", "DATABASE_URL": database_url, "PEER": peer.port}
        flags = ["-t", "6:6", "-b", f"tcp://127.0.0.1:{port}"]
        return serve("puma", *flags, APPS / "rails.ru", port=port, env=env)

    return rails


@pytest.fixture
def sidekiq(serve, peer, stack):
    """A Sidekiq with 8 workers, and a function that enqueues jobs and gives their ids."""
    port = free_port()
    serve("redis-server", "--bind", "127.0.0.1", "--port", port, "--save", "", port=port)
    env = {"REDIS_URL": f"redis://127.0.0.1:{port}", "PEER": str(peer.port), "RAILS_ENV": "production"}

    def enqueue(*names):
        command = stack.command("ruby", APPS / "jobs.rb", *names)
        done = subprocess.run(command, env=os.environ | env, check=True, stdout=subprocess.PIPE, text=True)
        return done.stdout.split()

    return serve("sidekiq", "-c", 8, "-r", APPS / "jobs.rb", env=env), enqueue
