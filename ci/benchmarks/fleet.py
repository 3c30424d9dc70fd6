"""A machine for the agent to watch: 4 services with 30 processes, among 1,000 others."""

import itertools
import json
import signal
import subprocess
import threading
import time
from contextlib import closing, contextmanager, suppress

from ci.benchmarks.harness import scratch
from tests.support.host import APP, Host
from tests.support.recording import until
from tests.support.tools import WORKLOADS, tool

# Ten requests or jobs are under way at any time. Under the heavy load they compute, and take every CPU.
CLIENTS = {"shop": 4, "api": 3, "blog": 2, "mail": 1}
HEAVY = {
    "shop": "/articles",
    "api": "/orders?compute=0.05&wait=0.01",
    "blog": "/search?compute=0.1",
    "mail": "compute=0.3",
}
LIGHT = {
    "shop": "/nap",
    "api": "/orders?compute=0.002&wait=0.15",
    "blog": "/search?wait=0.2",
    "mail": "wait=0.3",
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
        (host.folder / "unicorn.rb").write_text("worker_processes 5")
        self.services = {app: self._start(app) for app in CLIENTS}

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
        command = [tool("redis-cli"), "-s", self._redis, "lpush", f"queue:{app}", job]
        subprocess.run(command, check=True, capture_output=True)

    @contextmanager
    def under_load(self, targets, pause=0):
        done = threading.Event()

        def client(app):
            while not done.is_set():
                if app == "mail":
                    self.enqueue(app, targets[app])
                    done.wait(0.35)
                else:
                    with suppress(OSError):
                        if self.host.ask(app, targets[app]):
                            done.wait(pause)
                            continue
                    done.wait(0.1)  # it is being deployed

        apps = itertools.chain.from_iterable([app] * count for app, count in CLIENTS.items())
        clients = [threading.Thread(target=client, args=(app,)) for app in apps]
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
            return [self.sidekiq(app) for _ in range(4)]
        address = self.host.folder / app / "socket"
        if app == "blog":
            command = [tool("unicorn"), "-E", "none", "-c", self.host.folder / "unicorn.rb", "-l", address]
        else:
            command = [
                tool("puma"),
                "-e",
                "production",
                "-w",
                9,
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
