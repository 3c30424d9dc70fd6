"""A machine of a test's own: a pid namespace, in which alone rbsample may look at every process.

Import the fixture `host` to use it.
"""

import json
import os
import signal
import socket
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from tests.support.recording import until
from tests.support.rubies import Program
from tests.support.tools import RBSAMPLE, ROOT, WORKLOADS, missing, tool

APP = WORKLOADS / "host"
CGROUPS = Path("/sys/fs/cgroup")
# Says its pid, joins the cgroups, enters the folder, and becomes the command.
_LAUNCH = 'echo $$; for each in $1; do echo $$ > $each/cgroup.procs; done; cd "$2"; shift 2; exec "$@"'


class Guest(Program):
    """`pid` is the one within the namespace."""

    def __init__(self, command, **options):
        super().__init__(command, **options)
        self.pid = int(self.line())
        (self.outside,) = psutil.Process(self.process.pid).children()

    def stop(self, number):
        self.outside.send_signal(number)
        return self.process.wait(60)


class Host:
    def __init__(self, folder):
        if os.geteuid():
            missing("a pid namespace (which needs root)")
        self.folder = folder
        init = ["bash", "-c", "echo; while :; do sleep 1000; done"]  # which waits for orphans
        self._unshare = Program(
            [tool("unshare"), "-pf", "--mount-proc", "--kill-child", *init], stderr=subprocess.DEVNULL
        )
        self._unshare.line()
        (self._init,) = psutil.Process(self._unshare.pid).children()
        self.enter = [tool("nsenter"), "-t", str(self._init.pid), "-p", "-m"]
        self._guests, self._cgroups = [], []

    def start(self, *command, app="", cgroups=(), **options):
        """In the folder of an `app`."""
        (folder := self.folder / app).mkdir(parents=True, exist_ok=True)
        options["env"] = {
            **os.environ,
            "PYTHONPATH": str(ROOT),
            "RBSAMPLE_DEBUG": "1",
            **options.get("env", {}),
        }
        launch = ["sh", "-c", _LAUNCH, "sh", " ".join(map(str, cgroups)), folder]
        self._guests = [each for each in self._guests if each.process.poll() is None or each.end()]
        self._guests.append(Guest([*self.enter, *launch, *command], **options))
        return self._guests[-1]

    def ruby(self, ruby, script, *flags, title="", **options):
        """Runs `script` once it has said that it is ready."""
        ready = f"$0 = {json.dumps(title)}; " * bool(title) + 'puts "ready"; $stdout.flush; '
        guest = self.start(ruby.path, "--disable-gems", *flags, "-e", ready + script, **options)
        assert guest.line() == "ready"
        return guest

    def rbsample(self, *args, prefix=()):
        command = [*self.enter, "env", "-C", self.folder, f"PYTHONPATH={ROOT}", *prefix, *RBSAMPLE, *args]
        return subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=120)

    def ps(self, *args):
        done = self.rbsample("ps", "--json", *args)
        assert done.returncode == 0, done.stderr
        return {each["pid"]: each for each in json.loads(done.stdout)}

    def puma(self, app, *flags, rackup=APP / "config.ru", wait=True, **options):
        """It listens on a socket in its folder, which `request` finds."""
        address = self.folder / app / "socket"
        command = [tool("puma"), "-e", "production", "-b", f"unix://{address}", *flags, rackup]
        guest = self.start("sh", "-c", 'exec "$@" >>log 2>&1', "sh", *command, app=app, **options)
        if wait:
            self.await_server(app)
        return guest

    def await_server(self, app):
        def answers():
            with suppress(OSError), self.request(app, "/up") as connection:
                return connection.recv(1)

        until(answers)

    def request(self, app, target):
        """Gives the connection, on which the answer will come."""
        connection = socket.socket(socket.AF_UNIX)
        connection.settimeout(60)
        try:
            connection.connect(str(self.folder / app / "socket"))
            connection.sendall(f"GET {target} HTTP/1.0\r\nHost: localhost\r\n\r\n".encode())
        except OSError:
            connection.close()
            raise
        return connection

    def ask(self, app, target):
        with self.request(app, target) as connection, connection.makefile("rb") as answer:
            return answer.read().partition(b"\r\n\r\n")[2].decode()

    def cgroup(self, name, megabytes=None):
        """A new memory cgroup whose path ends in `name`."""
        is_version_1 = (CGROUPS / "memory" / "memory.limit_in_bytes").exists()
        ours = [line.split(":") for line in Path("/proc/self/cgroup").read_text().split()]
        within = next((path for _, kind, path in ours if kind == "memory"), "")
        folder = Path(f"{CGROUPS}/memory{within}" if is_version_1 else CGROUPS)
        if not os.access(folder, os.W_OK):
            missing("a memory cgroup that may be written to")
        for part in (f"rbsample-test-{self._init.pid}", *name.split("/")):
            if not is_version_1:
                (folder / "cgroup.subtree_control").write_text("+memory")
            if not (folder := folder / part).exists():
                folder.mkdir()
                self._cgroups.append(folder)
        if megabytes:
            (folder / ("memory.limit_in_bytes" if is_version_1 else "memory.max")).write_text(f"{megabytes}M")
        return folder

    def close(self):
        self._init.kill()  # and with it, all in the namespace
        for each in (*self._guests, self._unshare):
            each.process.send_signal(signal.SIGCONT)  # nsenter stops when its command does
            each.process.wait()
            each.end()
        for folder in reversed(self._cgroups):
            while (folder / "cgroup.procs").read_text():
                time.sleep(0.02)
            folder.rmdir()


@pytest.fixture
def host(tmp_path_factory):
    host = Host(tmp_path_factory.mktemp("host"))  # tmp_path can be too long for a socket's name
    yield host
    host.close()
