"""Reports of a million samples of Rails stacks, beside rbspy's

Recording a million would take hours, so they are drawn from a short recording of the Rails app. That app is
small, so each draw goes to one of ENDPOINTS copies of its code, for the variety that a large one has.
rbspy holds every sample in memory, about 40 kB each here, so it is compared on the first RBSPY_SAMPLES.
"""

import gzip
import json
import os
import random
from functools import cache

from ci.benchmarks.harness import figure, measure, running, scratch
from ci.benchmarks.rails import ARTICLE, ARTICLES, rails_server
from rbsample.profile.analysis.names import UNKNOWN_PATH, display_name
from rbsample.profile.analysis.origins import Origin, origin_of
from rbsample.profile.analysis.selection import Selection
from rbsample.profile.io.loading import load
from rbsample.profile.io.recording import RecordingWriter
from rbsample.profile.model import Batch, Header, Process, Thread
from rbsample.profile.samples import ACTIVE, GVL_WAIT, ON_CPU, RUNNING, Run, Runs
from rbsample.profile.stacks import Stacks
from tests.support.tools import RBSAMPLE, tool

SAMPLES = 1_000_000
RBSPY_SAMPLES = 20_000
AGGREGATE_FORMATS = ("flamegraph", "collapsed", "summary", "summary-by-line", "pprof", "callgrind")

ENDPOINTS = 50
PERIOD_NS = 10**9 // 99
SAMPLES_IN_A_BATCH = 50
THREADS = 5
START = 1_700_000_000


def run():
    with scratch() as folder:
        stacks, drawn = draw(record_rails(folder / "seed.raw"), SAMPLES)
        figure("distinct stacks in a million samples", len(set(drawn)))
        depths = sorted(len(stacks.frame_ids(stack)) for stack in drawn[:1001])
        figure("median depth", depths[500], "frames")
        for count in (SAMPLES, SAMPLES // 10, RBSPY_SAMPLES):
            write_recording(folder / f"{count}.raw", stacks, drawn[:count])
        write_rbspy_file(folder / "rbspy.gz", stacks, drawn[:RBSPY_SAMPLES])
        report_a_million(folder)
        beside_rbspy(folder)


def report(path, format_name, *flags):
    return measure(*RBSAMPLE, "report", "-i", path, "-f", format_name, "-o", os.devnull, *flags)


def report_a_million(folder):
    whole, tenth = folder / f"{SAMPLES}.raw", folder / f"{SAMPLES // 10}.raw"
    figure("recording of a million samples", whole.stat().st_size / 1e6, "MB")
    cuts = [("flamegraph", "--app-only"), ("flamegraph", "--by-thread")]
    for options in [*((name,) for name in AGGREGATE_FORMATS), *cuts]:
        name, cost = " ".join(options), report(whole, *options)
        figure(f"{name}: time", cost.seconds, "s", at_most=10)
        figure(f"{name}: memory", cost.peak_mb, "MB", at_most=300)
        figure(
            f"{name}: time over that of a tenth",
            cost.seconds / report(tenth, *options).seconds,
            "x",
            at_most=10,
        )


def beside_rbspy(folder):
    ours, theirs = folder / f"{RBSPY_SAMPLES}.raw", folder / "rbspy.gz"
    share = 100 * ours.stat().st_size / theirs.stat().st_size
    figure(f"size of the recording over rbspy's, {RBSPY_SAMPLES:,} samples", share, "%", at_most=10)
    seconds = {}
    for name in AGGREGATE_FORMATS:
        flags = "-i", theirs, "-f", name, "-o", os.devnull
        seconds[name] = measure(tool("rbspy"), "report", *flags).seconds
        figure(f"{name}: times as fast as rbspy", seconds[name] / report(ours, name).seconds, "x", at_least=1)
    ratio = seconds["flamegraph"] / report(theirs, "flamegraph").seconds
    figure("flamegraph: times as fast as rbspy, from rbspy's own file", ratio, "x")


def record_rails(path):
    with rails_server(workers=0) as server:
        index, show = ([tool("wrk"), "-t1", "-c2", "-d60", server.url(page)] for page in (ARTICLES, ARTICLE))
        with running(*index), running(*show):
            flags = "-r", 1000, "-d", 8, "--silent", "-o", "summary", "-f", os.devnull
            measure(*RBSAMPLE, "record", "-p", server.pid, "--raw-file", path, *flags)
    return load([path], Selection())


def draw(seed, count):
    """The stacks, and the id of each sample's."""
    chance, stacks = random.Random(1), Stacks()

    @cache
    def copy(stack, endpoint):
        if not stack:
            return stack
        frame = seed.stacks.frames[seed.stacks.leaves[stack]]
        if origin_of(frame) is Origin.APP:
            frame = frame._replace(path=frame.path.replace("/app/", f"/app/part{endpoint}s/"))
        return stacks.intern([frame], copy(seed.stacks.parents[stack], endpoint))

    endpoints = chance.choices(range(ENDPOINTS), [1 / rank for rank in range(1, ENDPOINTS + 1)], k=count)
    return stacks, list(map(copy, chance.choices(seed.runs.stacks, seed.runs.samples, k=count), endpoints))


def write_recording(path, stacks, drawn):
    """As the sampler would: half a second to a batch, with each frame and stack in the first that has it."""
    frame_ids, stack_ids = {}, {0: 0}

    def introduce(stack, batch):
        if stack not in stack_ids:
            parent, leaf = introduce(stacks.parents[stack], batch), stacks.leaves[stack]
            if leaf not in frame_ids:
                frame_ids[leaf] = len(frame_ids)
                batch.frames.append(stacks.frames[leaf])
            stack_ids[stack] = len(stack_ids)
            batch.parents.append(parent)
            batch.leaves.append(frame_ids[leaf])
        return stack_ids[stack]

    threads = {key: Thread(0, 101 + key, f"puma srv tp {key:03}") for key in range(THREADS)}
    with open(path, "wb") as file:
        writer = RecordingWriter(file)
        writer.write(Batch(Header(START * 10**9, PERIOD_NS), processes={0: Process(100)}, threads=threads))
        for number, first in enumerate(range(0, len(drawn), SAMPLES_IN_A_BATCH)):
            batch, holder = Batch(), number % THREADS
            ids = [introduce(stack, batch) for stack in drawn[first : first + SAMPLES_IN_A_BATCH]]
            busy = RUNNING | ACTIVE | ON_CPU
            runs = [
                Run(tick * PERIOD_NS, PERIOD_NS, 1, holder, id, busy, 0) for tick, id in enumerate(ids, first)
            ]
            for waiting in threads.keys() - {holder}:
                runs.append(
                    Run(first * PERIOD_NS, len(ids) * PERIOD_NS, len(ids), waiting, ids[0], GVL_WAIT, 0)
                )
            batch.runs, batch.end_ns = Runs(runs), (first + len(ids)) * PERIOD_NS
            writer.write(batch)
        writer.finish()


def write_rbspy_file(path, stacks, drawn):
    def compact(value):
        return json.dumps(value, separators=(",", ":"))

    def moment(ns):
        return {"secs_since_epoch": START + ns // 10**9, "nanos_since_epoch": ns % 10**9}

    frames = [
        compact(
            {
                "name": display_name(frame),
                "relative_path": frame.path or UNKNOWN_PATH,
                "absolute_path": frame.path or None,
                "lineno": max(0, frame.line) if frame.path else None,
            }
        )
        for frame in stacks.frames
    ]
    with gzip.open(path, "wt", compresslevel=6) as file:  # rbspy's level
        file.write(
            f"rbspy02\n{compact({'sample_rate': 99, 'rbspy_version': None, 'start_time': moment(0)})}\n"
        )
        for tick, stack in enumerate(drawn):
            trace = ",".join(frames[frame] for frame in reversed(stacks.frame_ids(stack)))
            rest = compact({"pid": 100, "thread_id": 101, "time": moment(tick * PERIOD_NS), "on_cpu": True})
            file.write(f'{{"trace":[{trace}],{rest[1:]}\n')
