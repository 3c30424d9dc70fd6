"""The memory of a process with 5 million objects and 1 GB of malloc, and who grew another"""

import json
import os
import statistics
import time
from contextlib import ExitStack, contextmanager

import psutil

from ci.benchmarks.harness import figure, measure, running, scratch
from rbsample.ruby.attach.discovery import attach
from rbsample.ruby.heap.division import AddressSpace
from rbsample.ruby.heap.objspace import Objspace
from rbsample.target.process import LiveProcess
from tests.support.growers import culprit, record_growers
from tests.support.rubies import DEBIAN, LATEST, find_ruby
from tests.support.tools import RBSAMPLE, WORKLOADS

OBJECTS, MALLOC_MB = 5_000_000, 1000
RETAINERS = ("--retainers", "Session")
PATH = "Cache::STORE -> Hash value -> Array[] -> Session"
RECORDINGS = 5


def run():
    for part in PARTS.values():
        part()


def size():
    """Times are those of the whole command, start-up included."""
    figure("load average before", os.getloadavg()[0])
    large, small = costs(OBJECTS, MALLOC_MB), costs(OBJECTS // 10, MALLOC_MB // 10)
    limits = {"division": 2, "census": 30, "retainers": 30}
    for what, limit in limits.items():
        figure(f"{what}: time", large[what].seconds, "s", at_most=limit)
        figure(f"{what}: CPU time", large[what].cpu_seconds, "s", at_most=limit)
        figure(f"{what}: memory", large[what].peak_mb, "MB")
        figure(
            f"{what}: CPU time, over a tenth's",
            large[what].cpu_seconds / small[what].cpu_seconds,
            "x",
            at_most=12,
        )
        figure(f"{what}: memory, over a tenth's", large[what].peak_mb / small[what].peak_mb, "x", at_most=12)
    census = json.loads(large["census"].stdout)
    objects, chunks = census["totals"]["count"] + census["internal_totals"]["count"], large["chunks"]
    figure("objects", objects)
    figure("chunks", chunks)
    figure(
        "retainers: memory for each",
        large["retainers"].peak_mb * 2**20 / (objects + chunks),
        "B",
        at_most=120,
    )
    figure("load average after", os.getloadavg()[0])


def costs(objects, malloc_mb):
    with big_heap(DEBIAN, objects, malloc_mb) as program:
        pid = program.pid
        division = statistics.median_low(heap(pid, "--quick") for _ in range(3))
        census, retainers = heap(pid, "--json"), heap(pid, *RETAINERS)
        assert PATH in retainers.stdout
        with LiveProcess(pid) as process:
            chunks = len(AddressSpace(Objspace(attach(process))).allocator.chunks(1 << 30).starts)
    return {"division": division, "census": census, "retainers": retainers, "chunks": chunks}


def harm():
    with big_heap(LATEST, OBJECTS, 0) as program:
        sharing(program)
        stalls(program)


def growers():
    for kind in ("once", "strings"):
        job, line = culprit(kind)
        leads, errors, shares = 0, [], []
        for _ in range(RECORDINGS):
            with scratch() as folder, ExitStack() as programs:

                def start(*command, **options):
                    return programs.enter_context(running(*command, **options))

                growth, truth, _ = record_growers(start, folder, kind, 10)
            leads += growth.operations[0].name == job and growth.lines[0].name.endswith(line)
            charged = next(each.resident_bytes for each in growth.operations if each.name == job)
            errors.append(100 * abs(charged / truth - 1))
            shares.append(100 * charged / growth.resident_bytes)
        figure(f"{kind}: recordings in which the job and the line lead", leads, at_least=RECORDINGS)
        figure(f"{kind}: the job's lowest share of the rise", min(shares), "%")
        if kind == "once":
            figure("once: the largest error of the job's bytes", max(errors), "%", at_most=15)


@contextmanager
def big_heap(name, objects, malloc_mb):
    with running(find_ruby(name).path, WORKLOADS / "big_heap.rb", objects, malloc_mb) as program:
        assert int(program.line(600)) >= objects
        yield program


def heap(pid, *flags):
    return measure(*RBSAMPLE, "heap", "-p", pid, *flags)


def sharing(program):
    program.tell("fork")
    child = psutil.Process(int(program.line()))
    time.sleep(0.5)
    before = child.memory_full_info()
    heap(child.pid)
    heap(child.pid, *RETAINERS)
    after = child.memory_full_info()
    figure("a fork: memory that it shares", (before.rss - before.uss) / 1e6, "MB")
    figure("a fork: private memory gained by being read", (after.uss - before.uss) / 1e6, "MB", at_most=1)
    figure("a fork: resident memory gained by being read", (after.rss - before.rss) / 1e6, "MB")
    own = (after.rss - after.shared) - (before.rss - before.shared)
    figure("a fork: the same, without pages of files", own / 1e6, "MB", at_most=0.1)


def stalls(program):
    """The longest delay of a thread that wakes every millisecond."""

    def stall():
        program.tell("stall")
        return 1000 * float(program.line())

    program.tell("beat")
    stall()
    time.sleep(3)
    figure("longest stall of the target, left alone", stall(), "ms")
    heap(program.pid)
    heap(program.pid, *RETAINERS)
    figure("longest stall during a census and retainers", stall(), "ms", at_most=20)
    program.tell("dump")
    figure("longest stall during ObjectSpace.dump_all", stall(), "ms")


PARTS = {"size": size, "harm": harm, "growers": growers}
