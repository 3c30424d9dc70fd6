"""What 1,000 parked fibers cost, and whether their time is all there"""

from collections import Counter

from ci.benchmarks.harness import figure, measure, running
from ci.benchmarks.recordings import recording
from rbsample.profile.operations import OPERATION_TAG
from tests.support.stacks import LATER, SYSTEM, Stack
from tests.support.tools import RBSAMPLE, WORKLOADS

COUNT = 1000
SECONDS = 5


def run():
    stack = Stack("sid" if LATER == "sid" else SYSTEM)  # sid has Async 2
    for title, arguments in (("idle", ()), ("beside a busy one", ("busy",))):
        title = f"{COUNT:,} parked fibers, {title}"
        with running(*stack.command("ruby", WORKLOADS / "parked_fibers.rb", COUNT, *arguments)) as program:
            program.line()
            with recording(program.pid) as recorder:
                recorder.settle()
                figure(f"{title}: cost", recorder.core_share(SECONDS), "% core", at_most=10)
            cost = measure(*RBSAMPLE, "snapshot", "-p", program.pid)
        profile, times = recorder.profile, Counter()
        for run in profile.runs:
            times[dict(profile.labels[run.labels]).get(OPERATION_TAG)] += run.duration_ns
        first_ns = min(span.start_ns for span in profile.spans)  # the end of the first tick
        accounted = 100 * times["GET /hang"] / (COUNT * (profile.duration_ns - first_ns))
        figure(f"{title}: rate achieved", recorder.achieved_rate(), "Hz")
        figure(f"{title}: time accounted for", accounted, "%", at_least=95, at_most=100.5)
        figure(f"{title}: CPU time of a snapshot", cost.cpu_seconds, "s")
