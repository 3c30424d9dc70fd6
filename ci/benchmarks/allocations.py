"""The error of --mode allocations: on known shares, and beside stackprof's object mode"""

import json
import statistics
from collections import Counter

from ci.benchmarks.harness import figure, running, scratch
from ci.benchmarks.recordings import record
from ci.benchmarks.truth import method_name
from rbsample.profile.analysis.selection import Selection, select
from tests.support.rubies import DEBIAN, LATEST, find_ruby
from tests.support.tools import WORKLOADS

RATE = 1000
TRUE_SHARES = {"Object#most": 70, "Object#some": 25, "Object#few": 5, "Object#none": 0}
TOP_METHODS = 10


def run():
    for cycle, seconds, limit in ((0.01, 10, 8), (0.00005, 6, None), (1, 6, None)):
        with running(find_ruby(LATEST).path, WORKLOADS / "allocators.rb", cycle) as program:
            program.line()
            _, totals = shares(record(program.pid, seconds, "--rate", RATE), allocations=True)
        error = max(abs(totals[name] - share) for name, share in TRUE_SHARES.items())
        found = "/".join(f"{totals[name]:.0f}" for name in TRUE_SHARES)
        figure(f"70/25/5/0 in a cycle of {1000 * cycle:g} ms gives {found}", error, "points", at_most=limit)
    beside_stackprof("rubocop", "lint.rb", 15)
    beside_stackprof("asciidoctor", "convert.rb", 8)


def beside_stackprof(name, script, seconds):
    with scratch() as folder:
        report = folder / "stackprof.json"
        with running(find_ruby(DEBIAN).path, WORKLOADS / "counted.rb", report, WORKLOADS / script) as program:
            program.line()
            profile = record(program.pid, seconds, "--rate", RATE)
            program.process.stdin.close()
            program.process.wait(60)
        frames = json.loads(report.read_text())
    whole = sum(own for _, own, _ in frames)
    true_own, true_totals = Counter(), Counter()
    for frame, own, total in frames:
        method = method_name(frame)
        true_own[method] += 100 * own / whole
        true_totals[method] = max(true_totals[method], 100 * total / whole)

    for label, allocations in ((name, True), (f"{name}, by time", False)):
        own, totals = shares(profile, allocations)
        figure(f"{label}: overlap of self shares with stackprof's", (own & true_own).total(), "%")
        if allocations:
            top = [abs(own[method] - share) for method, share in true_own.most_common(TOP_METHODS)]
            figure(f"{label}: worst self share of the top ten", max(top), "points")
        # Only methods that both know by one name, and that are neither tiny nor beneath everything.
        errors = [
            abs(totals[m] - share) for m, share in true_totals.items() if 5 <= share <= 95 and m in totals
        ]
        figure(f"{label}: median error of methods' totals", statistics.median(errors), "points")
        figure(f"{label}: worst error of methods' totals", max(errors), "points")


def shares(profile, allocations):
    """Each method's own share and its total, in percent."""
    profile = select(profile, Selection(allocations=allocations))
    own, totals, whole = Counter(), Counter(), sum(profile.runs.durations)
    for each in profile.runs:
        methods = [method_name(frame.name) for frame in profile.stacks.frames_of(each.stack)]
        own[methods[-1]] += 100 * each.duration_ns / whole
        totals.update(dict.fromkeys(methods, 100 * each.duration_ns / whole))
    return own, totals
