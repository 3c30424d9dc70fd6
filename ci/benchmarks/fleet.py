"""A machine for the agent to watch: 4 services with 30 processes, among 1,000 others."""

import json
import signal
import socket
import threading
import time
from contextlib import closing, contextmanager, suppress

from ci.benchmarks.harness import scratch
from tests.support.host import APP, Host
from tests.support.recording import until
from tests.support.tools import WORKLOADS, tool

WORKERS = {"shop": 6, "api": 9, "blog": 8, "mail": 4}  # Rails on Puma, Rack on Puma and on Unicorn, Sidekiq
# By service, how many clients there are and what each asks for. The first two keep ten processes busy.
WAITING = {"shop": (6, "/nap"), "mail": (4, "wait=0.3")}
COMPUTING = {"shop": (6, "/articles"), "mail": (4, "compute=0.3")}
SPREAD = {
    "shop": (4, "/nap"),
    "api": (3, "/orders?compute=0.002&wait=0.15"),
    "blog": (2, "/search?wait=0.2"),
    "mail": (1, "wait=0.3"),
}
PROCESSES = 30


class Fleet:
    def __init__(self, host, prefix):
        self.host = host
        self._prefix = prefix
        self._redis = host.folder / "redis"
        host.start("bash", "-c", "for n in {1..1000}; do sleep 9999 & done; echo; wait").line()
        redis = [
            tool("redis-server"),
            "--port",
            0,
            "--unixsocket",
            self._redis,
            "--save",
            "",
            "--loglevel",
            "warning",
        ]
        host.start(*redis)
        until(self._redis.exists)
        (host.folder / "unicorn.rb").write_text(f"worker_processes {WORKERS['blog']}")
        self.services = {app: self._start(app) for app in WORKERS}

    def deploy(self, app):
        for guest in self.services[app]:
            guest.stop(signal.SIGTERM)
        self.services[app] = self._start(app)

    def sidekiq(self, app, *flags, **options):
        command = [*self._prefix, tool("sidekiq"), "-r", APP / "jobs.rb", "-q", app, "-c", 5, *flags]
        return self._quietly(
            command, app, {"REDIS_URL": f"unix://{self._redis}", "RAILS_ENV": "production"}, **options
        )

    def enqueue(self, app, steps):
        job = json.dumps(
            {"class": "ExportJob", "args": [steps], "jid": f"{time.time_ns():024x}", "retry": False}
        )
        with socket.socket(socket.AF_UNIX) as redis:
            redis.connect(str(self._redis))
            redis.sendall(f"LPUSH queue:{app} '{job}'\r\n".encode())
            assert redis.recv(100).startswith(b":")

    @contextmanager
    def under_load(self, load, pause=0):
        done = threading.Event()

        def client(app, target):
            while not done.is_set():
                if app == "mail":
                    self.enqueue(app, target)
                    done.wait(0.31)
                else:
                    with suppress(OSError):
                        if self.host.ask(app, target):
                            done.wait(pause)
                            continue
                    done.wait(0.1)  # it is being deployed

        clients = [
            threading.Thread(target=client, args=(app, target))
            for app, (count, target) in load.items()
            for _ in range(count)
        ]
        for each in clients:
            each.start()
        try:
            yield
        finally:
            done.set()
            for each in clients:
                each.join()

    def _start(self, app):
        if app == "mail":
            return [self.sidekiq(app) for _ in range(WORKERS[app])]
        address = self.host.folder / app / "socket"
        if app == "blog":
            command = [tool("unicorn"), "-E", "none", "-c", self.host.folder / "unicorn.rb", "-l", address]
        else:
            command = [
                tool("puma"),
                "-e",
                "production",
                "-w",
                WORKERS[app],
                "-t",
                "5:5",
                "--preload",
                "-b",
                f"unix://{address}",
            ]
        rackup = (WORKLOADS / "rails_app" if app == "shop" else APP) / "config.ru"
        guest = self._quietly(
            [*self._prefix, *command, rackup], app, {"BLOG_DATA": str(self.host.folder / app)}
        )
        self.host.await_server(app)
        return [guest]

    def _quietly(self, command, app, env, **options):
        return self.host.start("sh", "-c", 'exec "$@" >log 2>&1', "sh", *command, app=app, env=env, **options)


@contextmanager
def new_host():
    with scratch() as folder, closing(Host(folder)) as host:
        yield host


@contextmanager
def fleet(*prefix):
    """`prefix` is a command that runs each service, such as `nice`."""
    with new_host() as host:
        services = Fleet(host, prefix)
        until(lambda: len(host.ps()) == PROCESSES, timeout=300, pause=1)
        yield services
