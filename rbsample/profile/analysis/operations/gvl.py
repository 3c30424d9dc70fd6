"""Who held the GVL while others waited for it. The recording has every thread's state at each tick."""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from functools import cached_property
from typing import NamedTuple

from rbsample.profile.analysis.names import thread_names
from rbsample.profile.analysis.rewriting.blame import Charges
from rbsample.profile.frames import WAITING_FOR_CPU
from rbsample.profile.model import Profile
from rbsample.profile.operations import OPERATION_TAG
from rbsample.profile.samples import GVL_WAIT, RUNNING, STATE_MASK


class Holder(NamedTuple):
    name: str  # of its operation, or else of its thread
    line: str  # as --blame words it


NOBODY = Holder("nobody", "")  # the GVL was on its way from one thread to the next


class GvlHolders:
    """Of a profile loaded with its times, in wall mode. Filters choose the waits, but never their holders."""

    def __init__(self, profile: Profile) -> None:
        self._profile = profile
        self._whole = profile.unfiltered or profile
        self._charges = Charges(self._whole.stacks)

    def of(self, indexes: Iterable[int] | None = None) -> Counter[Holder]:
        """The nanoseconds that some of the profile's runs waited for each. By default, all of them."""
        profile, runs, held = self._profile, self._profile.runs, self._whole.runs
        waits: Counter[int] = Counter()  # by the holder's run
        found: Counter[Holder] = Counter()
        for index in range(len(runs)) if indexes is None else indexes:
            if runs.statuses[index] & STATE_MASK != GVL_WAIT:
                continue
            if profile.stacks.frames[profile.stacks.leaves[runs.stacks[index]]] == WAITING_FOR_CPU:
                continue
            thread = profile.threads[runs.threads[index]]
            holds, ends = self._holds.get((thread.process, thread.ractor), ((), ()))
            reached, left = runs.starts[index], runs.durations[index]
            end, at = reached + left, bisect_right(ends, reached)
            while at < len(holds) and reached < end and (start := held.starts[holds[at]]) < end:
                ns = max(0, min(end, ends[at]) - max(reached, start))
                waits[holds[at]] += ns
                reached, left, at = max(reached, ends[at]), left - ns, at + 1
            found[NOBODY] += left
        looks: Counter[tuple[int, int, int]] = Counter()
        for hold, ns in waits.items():
            looks[held.threads[hold], held.labels[hold], held.stacks[hold]] += ns
        for look, ns in looks.items():
            found[self._holder(*look)] += ns
        return +found

    def held_share(self, processes: Collection[int]) -> float | None:
        """Of the time for which those processes were sampled, from 0 to 1. Of their main Ractors."""
        whole, held_ns = self._whole, 0
        threads = {key for key, it in whole.threads.items() if it.process in processes and it.ractor == 1}
        by_thread: Counter[int] = Counter()
        for thread, status, ns in zip(
            whole.runs.threads, whole.runs.statuses, whole.runs.durations, strict=True
        ):
            if thread in threads:
                by_thread[thread] += ns
                held_ns += ns * (status & STATE_MASK == RUNNING)
        # The main thread lasts for as long as its process.
        lengths = {whole.threads[thread].process: ns for thread, ns in reversed(by_thread.most_common())}
        return min(1, held_ns / total) if (total := sum(lengths.values())) else None

    @cached_property
    def _holds(self) -> dict[tuple[int, int], tuple[list[int], list[int]]]:
        """For each GVL, by its process and Ractor: the runs that held it, and their ends, in that order."""
        runs, threads = self._whole.runs, self._whole.threads
        found = defaultdict(list)
        for index, status in enumerate(runs.statuses):
            if status & STATE_MASK == RUNNING:
                thread = threads[runs.threads[index]]
                found[thread.process, thread.ractor].append(
                    (runs.starts[index] + runs.durations[index], index)
                )
        for holds in found.values():
            holds.sort()
        return {gvl: ([it for _, it in holds], [end for end, _ in holds]) for gvl, holds in found.items()}

    def _holder(self, thread: int, labels: int, stack: int) -> Holder:
        name = dict(self._whole.labels[labels]).get(OPERATION_TAG) or self._thread_names[thread]
        return Holder(name, self._charges.of(stack).text)

    @cached_property
    def _thread_names(self) -> dict[int, str]:
        return thread_names(self._whole)


def by_name(waits: Counter[Holder]) -> list[tuple[Holder, int]]:
    """Summed over the lines of each holder, with the line that was waited for longest. Most time first."""
    times: Counter[str] = Counter()
    costliest: dict[str, Holder] = {}
    for holder, ns in waits.most_common():
        times[holder.name] += ns
        costliest.setdefault(holder.name, holder)
    return [(costliest[name], ns) for name, ns in times.most_common()]
