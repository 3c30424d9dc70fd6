"""`rbsample stat`: memory and GC figures, a line a second."""

import argparse
import itertools
import math
import os
import sys
import time
from contextlib import closing, suppress
from typing import TYPE_CHECKING

from rbsample.cli import values
from rbsample.cli.messages import say, warn
from rbsample.cli.options import (
    add_core_options,
    add_secrets_option,
    add_version_option,
    check_exe,
)
from rbsample.cli.selectors import add_selector_options, check_one_source, chosen_pids, selector_from
from rbsample.errors import UsageError

if TYPE_CHECKING:
    from rbsample.sampling.gc_monitor import ProcessStat
    from rbsample.sampling.host.monitors import Monitors

_EXAMPLES = """\
examples:
  rbsample stat -p 1234              a line a second, until Ctrl-C
  rbsample stat -p 1234 -s -d 60     for a minute, with a line for each of its workers
  rbsample stat -p 1234 --json       GC.stat, once
"""

_MALLOC_KEYS = ("allocator", "total_bytes", "in_use_bytes", "free_bytes", "arenas")


def add_parser(subparsers: "argparse._SubParsersAction[argparse.ArgumentParser]") -> None:
    parser = subparsers.add_parser(
        "stat",
        help="print memory and GC figures every second",
        description="Print a process's memory, objects, allocations and collections, like vmstat.",
        epilog=_EXAMPLES,
    )
    add_selector_options(parser)
    add = parser.add_argument
    add_core_options(add, add)
    add("-s", "--subprocesses", action="store_true", help="also every Ruby process that descends from it")
    add("-d", "--duration", type=values.seconds(0.001), metavar="SECONDS", help="stop after so long")
    add("-i", "--interval", type=values.seconds(0.01), metavar="SECONDS", help="between lines (default: 1)")
    add("--json", action="store_true", help="print GC.stat once, as a line of JSON for each process")
    add_secrets_option(add)
    add_version_option(add)
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> int:
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # or importing NumPy starts a thread for each CPU
    from rbsample.sampling.gc_monitor import GcMonitor, core_stat
    from rbsample.sampling.host.finder import Finder
    from rbsample.sampling.host.monitors import Monitors
    from rbsample.sampling.host.selector import Selector

    check_one_source(args, "stat")
    check_exe(args)
    if (args.json or args.core is not None) and (args.duration or args.interval):
        flag = "--json" if args.json else "--core"
        raise UsageError(f"{flag} gives one reading, so it can't go with --duration or --interval.")
    if args.core is not None:
        if args.subprocesses:
            raise UsageError("--subprocesses needs a running process.", "A core dump holds only one.")
        _print_once(core_stat(args.core, args.exe, args.force_version, warn), args.json)
        return 0
    selector = Selector(tuple(chosen_pids(args))) if args.json else selector_from(args)
    with_footprints = args.subprocesses or args.json or selector.searches or len(selector.pids) > 1

    def monitor_of(pid: int) -> GcMonitor:
        return GcMonitor(pid, args.subprocesses, with_footprints, args.force_version, warn)

    with closing(Monitors(Finder(selector, args.force_version), monitor_of, warn)) as monitor:
        if args.json:
            for stat in monitor.read():
                _print_once(stat, as_json=True)
        else:
            with suppress(KeyboardInterrupt):
                _print_lines(monitor, with_footprints, args.interval or 1, args.duration or math.inf)
    return 0


def _print_once(stat: "ProcessStat", as_json: bool) -> None:
    import json

    from rbsample.profile.heap import Footprint

    if as_json:
        resident, malloc = stat.reading.resident_bytes, stat.malloc
        footprint = stat.footprint._asdict() if stat.footprint else dict.fromkeys(Footprint._fields)
        document = {"pid": stat.pid, "resident_bytes": resident if resident >= 0 else None, **footprint}
        figures = malloc and {key: getattr(malloc, key) for key in _MALLOC_KEYS}
        print(json.dumps(document | {"malloc": figures, "gc": stat.gc}))
    else:
        rows = dict(stat.gc)
        if stat.malloc and stat.malloc.in_use_bytes is not None:
            rows |= {"malloc in use": stat.malloc.in_use_bytes, "malloc free": stat.malloc.free_bytes or 0}
        width = max(map(len, rows))
        print(*(f"{key:<{width}} {value:>15,}" for key, value in rows.items()), sep="\n")


def _print_lines(monitor: "Monitors", with_footprints: bool, interval: float, duration: float) -> None:
    import shutil

    from rbsample.formats.heap.statistics import header, stat_line, total_line
    from rbsample.profile.gc import GcInterval, follows

    previous = {stat.pid: stat.reading for stat in monitor.read()}
    now = due = time.monotonic()
    end, printed = now + duration, itertools.count(1)
    print(header(with_footprints), flush=True)
    while due < end - 1e-6:
        due = min(max(due, time.monotonic() - interval / 2) + interval, end)  # no burst after Ctrl-Z
        time.sleep(max(0, due - time.monotonic()))
        stats, clock = monitor.read(), time.strftime("%H:%M:%S")
        for stat in stats:
            if (before := previous.get(stat.pid)) and follows(before, stat.reading):
                change, oldmalloc = GcInterval(before, stat.reading), stat.gc["oldmalloc_increase_bytes"]
                print(
                    stat_line(
                        clock, stat.pid, change, stat.heap_bytes, oldmalloc, stat.malloc, stat.footprint
                    ),
                    flush=True,
                )
                if sys.stdout.isatty() and next(printed) % max(shutil.get_terminal_size().lines - 2, 5) == 0:
                    print(header(with_footprints), flush=True)
        if len(footprints := [stat.footprint for stat in stats if stat.footprint]) > 1:
            say(total_line(footprints))
        previous = {stat.pid: stat.reading for stat in stats}
        if monitor.is_over:
            warn(f"Process {monitor.pids[0]} has exited." if len(monitor.pids) == 1 else "All have exited.")
            return
