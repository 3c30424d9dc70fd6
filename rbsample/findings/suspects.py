"""Decides whether some samples are enough for a finding, and words what they show."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass
from typing import TypeVar

from rbsample.findings.finding import Finding, Proof, View, quoted
from rbsample.findings.look import Cell, Look
from rbsample.profile.analysis.names import place
from rbsample.profile.analysis.operations.activity import Activity
from rbsample.profile.analysis.rewriting.blame import Charge
from rbsample.profile.figures import counted, duration, whole_percent

MS = 10**6

_FEWEST_SAMPLES = 20
_LEAST_OF_INSTANCE = 0.25  # of its own time
_LEAST_OF_WORK = 0.05  # of the time of all busy threads, unless it is
_LEAST_OF_PROFILE = 0.1  # of the profile's length
_LEAST_OF_THREAD = 0.2  # of the life of a process, for what is in no operation
_MOST_OF_OTHERS = 2  # times its own cost

Key = TypeVar("Key", bound=Hashable)


def grouped(cells: Iterable[Cell], key: Callable[[Cell], Key]) -> dict[Key, list[Cell]]:
    groups = defaultdict(list)
    for cell in cells:
        groups[key(cell)].append(cell)
    return groups


def time_of(cells: Iterable[Cell]) -> int:
    return sum(cell.ns for cell in cells)


def commonest(cells: Iterable[Cell], key: Callable[[Cell], Key]) -> tuple[Key, int]:
    """The key that has most time, and that time."""
    times: Counter[Key] = Counter()
    for cell in cells:
        times[key(cell)] += cell.ns
    return times.most_common(1)[0]


def line_of(charge: Charge) -> str:
    return place(charge.line) if charge.line else ""


def is_much(look: Look, ns: float, samples: float) -> bool:
    """Whether a cost is more than chance, and enough of the whole to be worth a user's time."""
    least_ns = min(_LEAST_OF_WORK * look.operation_ns.total(), _LEAST_OF_PROFILE * look.profile.duration_ns)
    return samples >= _FEWEST_SAMPLES and ns >= least_ns


@dataclass
class Suspect:
    """The samples of one cause in one operation, from the instances in which it cost much."""

    look: Look
    cells: list[Cell]

    @property
    def operation(self) -> str:
        return self.cells[0].operation

    @property
    def ns(self) -> int:
        return time_of(self.cells)

    @property
    def line(self) -> str:
        return commonest(self.cells, lambda cell: line_of(cell.charge))[0]

    def spends(self) -> str:
        """How a summary begins."""
        look = self.look
        if self.operation:
            share = whole_percent(self.ns, look.operation_ns[self.operation])
            return f"{quoted(self.operation)} spends {share} of its time"
        threads = grouped(self.cells, lambda cell: cell.instance).values()
        whole_ns = sum(look.lifetime_ns(it[0].process) - look.starved_ns[it[0].instance] for it in threads)
        share = whole_percent(self.ns, max(self.ns, whole_ns))
        if len(threads) > 1:
            return f"{len(threads):,} threads spend {share} of their time"
        thread = look.profile.threads[~self.cells[0].instance]
        if sum(each.process == thread.process for each in look.profile.threads.values()) == 1:
            return f"The program spends {share} of its time"
        return f"Thread {quoted(thread.name or str(thread.tid))} spends {share} of its time"

    def amount(self) -> str:
        total = f"{duration(self.ns)} in {counted(sum(cell.samples for cell in self.cells), 'sample')}"
        if not self.operation:
            return f"{total}."
        instances = [self.look.profile.operations[key] for key in {cell.instance for cell in self.cells}]
        if len(instances) == 1:
            return f"{total}, all in one {instances[0].kind}."
        each = duration(self.ns // len(instances))
        return f"{total}: about {each} in each of {counted(len(instances), instances[0].kind)}."

    def finding(self, kind: str, doing: str, evidence: list[str], advice: str, **details: str) -> Finding:
        if all(cell.activity is Activity.RUBY for cell in self.cells):
            proof = Proof(View.LINES, self.operation)
        else:
            wait = commonest(
                (it for it in self.cells if it.activity is not Activity.RUBY), lambda it: it.text
            )[0]
            proof = Proof(View.OPERATIONS if self.operation else View.WAITS, self.operation, wait=wait)
        summary, cost_ns = f"{self.spends()} {doing}.", self.ns + self._waits_behind()
        evidence = [*filter(None, evidence), self.amount()]
        return Finding(
            kind, summary, evidence, advice, proof, self.operation, self.line, cost_ns, details=dict(details)
        )

    def _waits_behind(self) -> int:
        """While it holds the GVL, others wait. Waits that dwarf it are left to `gvl_contention`."""
        if not self.operation:
            return 0
        lines = {cell.charge.text for cell in self.cells if cell.activity is Activity.RUBY}
        behind = {
            name: sum(ns for it, ns in waits.items() if it.name == self.operation and it.line in lines)
            for name, waits in self.look.gvl_waits.items()
        }
        own_ns, outside_ns = behind.pop(self.operation, 0), behind.pop("", 0)
        others_ns = sum(behind.values())
        return own_ns + (others_ns + outside_ns) * (others_ns <= _MOST_OF_OTHERS * (self.ns + own_ns))


def suspects(
    look: Look, cells: Iterable[Cell], key: Callable[[Cell], Hashable], least_ns: int
) -> Iterator[Suspect]:
    """Groups `cells` by operation and `key`. An instance counts if the group cost it `least_ns`."""
    for group in grouped(cells, lambda cell: (cell.operation, key(cell))).values():
        instances = grouped(group, lambda cell: cell.instance).values()
        kept = [cell for each in instances if _is_much_of_instance(look, each, least_ns) for cell in each]
        if kept and is_much(look, time_of(kept), sum(cell.samples for cell in kept)):
            yield Suspect(look, kept)


def _is_much_of_instance(look: Look, cells: list[Cell], least_ns: int) -> bool:
    first, ns = cells[0], time_of(cells)
    if not first.operation:  # a thread that works now and then is no trouble, whatever it does then
        held_up_ns = look.held_up_ns[first.instance]
        least_ns = max(least_ns, round(_LEAST_OF_THREAD * (look.lifetime_ns(first.process) - held_up_ns)))
    # One sample stands for a whole period, however brief the thing that it met.
    is_seen_twice = sum(cell.samples for cell in cells) > 1
    return is_seen_twice and ns >= max(least_ns, _LEAST_OF_INSTANCE * look.own_ns[first.instance])
