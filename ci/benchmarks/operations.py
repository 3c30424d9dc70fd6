"""Requests to a Rails app on `puma -w 2 -t 5:5`, beside the app's own log"""

import time
from collections import defaultdict
from contextlib import ExitStack, contextmanager
from statistics import median, quantiles
from typing import NamedTuple

from ci.benchmarks.harness import figure, running
from ci.benchmarks.rails import rails_server
from ci.benchmarks.recordings import recording, span_of
from ci.benchmarks.server import CONNECTIONS, RATE, THREADS, WORKERS
from tests.support.tools import tool

SECONDS = 20

_LONG = 0.020
_MARGIN = 1  # seconds at either end, in which a request may be cut or not yet logged
# Each request has an id of its own, by which an instance is matched with its line in the log.
_NUMBERED = """
serial = {first}
function request()
  serial = serial + 1
  return wrk.format("GET", "{page}", {{ ["X-Request-Id"] = string.format("5e71a1%026x", serial) }})
end
"""


class Logged(NamedTuple):
    name: str
    began: float
    ended: float

    @property
    def seconds(self):
        return self.ended - self.began


def run():
    with rails_server(WORKERS, THREADS) as server, numbered_load(server):
        time.sleep(2)
        with recording(server.pid, "--subprocesses") as recorder:
            recorder.settle()
            share = recorder.core_share(SECONDS)
        lines = map(str.split, (server.data / "requests.log").read_text().split("\n")[:-1])
    log = {key: Logged(name, float(began), float(ended)) for key, name, began, ended in lines}
    figure("rate achieved", recorder.achieved_rate(), "Hz")
    compare(recorder.profile, log)
    figure("the sampler's share of a core", share, "%")


@contextmanager
def numbered_load(server):
    with ExitStack() as stack:
        for index, (page, connections) in enumerate(CONNECTIONS.items(), 1):
            script = server.data / f"{index}.lua"
            script.write_text(_NUMBERED.format(first=index * 10**7, page=page))
            flags = ["-t1", f"-c{connections}", "-d90", "-s", script]
            stack.enter_context(running(tool("wrk"), *flags, server.url("/")))
        yield


def compare(profile, log):
    begin, end = span_of(profile)
    seen = defaultdict(list)
    for operation in profile.operations.values():
        seen[operation.detail.rpartition(" ")[2]].append(operation)
    within = {key: it for key, it in log.items() if begin + _MARGIN < it.began and it.ended < end - _MARGIN}
    long = [key for key, it in within.items() if it.seconds > _LONG]
    short = [key for key, it in within.items() if it.seconds <= 1 / RATE]
    figure("requests that the app logged", len(within))
    figure("requests over 20 ms", len(long))
    figure("requests over 20 ms that were found", found_share(long, seen), "%", at_least=99)
    figure("requests of a tick or less that were found", found_share(short, seen), "%")

    pairs = [(operation, it) for key, it in within.items() for operation in seen.get(key, ())]
    unrouted = sum(operation.name.startswith("GET /") for operation, _ in pairs)
    misnamed = sum(operation.name != it.name for operation, it in pairs) - unrouted
    figure("instances with a wrong name", misnamed, at_most=0)
    figure("instances named by their path, for want of the action", unrouted)
    figure("requests taken for two", sum(len(seen.get(key, ())) > 1 for key in within))

    errors = [abs(seen[key][0].duration_ns / 1e6 - 1e3 * within[key].seconds) for key in long if key in seen]
    figure("error of a duration, median", median(errors), "ms", at_most=round(1e3 / RATE, 1))
    figure("error of a duration, 99th percentile", quantiles(errors, n=100)[-1], "ms")


def found_share(keys, seen):
    return 100 * sum(key in seen for key in keys) / max(len(keys), 1)
