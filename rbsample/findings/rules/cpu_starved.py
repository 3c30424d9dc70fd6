"""Threads could run, but the kernel gives them no CPU."""

from collections.abc import Iterator

from rbsample.findings.finding import Finding, Proof, View
from rbsample.findings.look import Look
from rbsample.findings.suspects import is_much, time_of
from rbsample.profile.analysis.operations.activity import Activity
from rbsample.profile.figures import duration, whole_percent

_LEAST_OF_WANTED = 0.35  # of the time in which threads wanted a CPU
_LEAST_OF_PROFILE = 0.15
_LEFT_OUT = "Other findings leave that wait out."
_ADVICE = "Raise the container's CPU limit, run fewer workers, or move other programs off the machine."


def find(look: Look) -> Iterator[Finding]:
    cells = [cell for cell in look.work if cell.activity is Activity.CPU_WAIT]
    ns, ran_ns = (
        time_of(cells),
        time_of(it for it in look.work if it.activity in (Activity.RUBY, Activity.GC)),
    )
    least_ns = max(_LEAST_OF_WANTED * (ns + ran_ns), _LEAST_OF_PROFILE * look.profile.duration_ns)
    if ns >= least_ns and is_much(look, ns, sum(cell.samples for cell in cells)):
        yield Finding(
            "cpu_starved",
            f"Ruby gets no CPU for {whole_percent(ns, ns + ran_ns)} of the time in which it could run.",
            [f"Threads waited {duration(ns)} for a CPU, and ran for {duration(ran_ns)}.", _LEFT_OUT],
            _ADVICE,
            Proof(View.THREADS, state="cpu-wait"),
            cost_ns=ns,
        )
