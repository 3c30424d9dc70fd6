"""1000 Hz with --rotate on a target that churns threads, forks and evals.

It lasts 10 minutes, or as many seconds as RBSAMPLE_SOAK_SECONDS says.
"""

import os
import re
import subprocess
import time
from statistics import median

import psutil

from ci.benchmarks.harness import figure, running, scratch, workload
from tests.support.tools import RBSAMPLE

KEEP = 3


def run():
    seconds = float(os.environ.get("RBSAMPLE_SOAK_SECONDS", 600))
    period = min(10, max(1, seconds // 15))
    with scratch() as folder, workload("churn.rb") as target, open(folder / "log", "w+") as log:
        command = [*RBSAMPLE, "record", "-p", target.pid, "-s", "-r", 1000, "--tag", "job", "-d", seconds]
        files = [
            "-f",
            folder / "soak.svg",
            "--raw-file",
            folder / "soak.raw",
            "--rotate",
            period,
            "--keep",
            KEEP,
        ]
        with running(*command, *files, stderr=log) as recorder:
            readings = _watch(recorder.process, deadline=time.monotonic() + seconds + 60)
            status = recorder.process.poll()
        log.seek(0)
        messages = log.read()
        left = len(list(folder.glob("soak-*.svg")))

    if status != 0:
        raise RuntimeError(f"the recorder ended with status {status}:\n{messages}")
    # Both rise and fall within a period, so whole thirds are compared. The first is left to warm up.
    third = len(readings) // 3
    (middle_mb, middle_descriptors), (last_mb, last_descriptors) = (
        map(median, zip(*part, strict=True)) for part in (readings[third:-third], readings[-third:])
    )
    figure("length", seconds, "s")
    figure("rate achieved", float(re.search(r"at ([\d.]+) Hz", messages)[1]), "Hz")
    figure("periods written", int(re.search(r"Wrote (\d+) periods", messages)[1]), at_least=seconds // period)
    figure(f"files left by --keep {KEEP}", left, at_least=KEEP, at_most=KEEP)
    figure("peak memory", max(mb for mb, _ in readings), "MB")
    figure("memory, last third less middle third", last_mb - middle_mb, "MB", at_most=2)
    figure("descriptors, last third less middle third", last_descriptors - middle_descriptors, at_most=3)


def _watch(process, deadline):
    """Its memory in MB and its descriptors, several times a second until it ends."""
    watched = psutil.Process(process.pid)
    readings = []
    while process.poll() is None and time.monotonic() < deadline:
        readings.append((watched.memory_info().rss / 2**20, watched.num_fds()))
        try:
            process.wait(0.23)
        except subprocess.TimeoutExpired:
            continue
    return readings
