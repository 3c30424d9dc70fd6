"""The time and samples in and above each stack."""

from array import array
from collections.abc import Iterator

from rbsample.profile.samples import Runs
from rbsample.profile.stacks import EMPTY_STACK, Stacks


class Weights:
    """Columns indexed by stack. `total_*` include the stacks that grow from it, so index 0 holds the whole.

    The work is in proportion to the stacks that the runs use, however many others there are.
    """

    def __init__(self, stacks: Stacks, runs: Runs | None = None) -> None:
        self.stacks = stacks
        self.self_ns, self.self_samples, self.total_ns, self.total_samples = (array("q") for _ in range(4))
        self._first_child, self._next_sibling = array("I"), array("I")
        self._linked = bytearray(b"\1")
        self.add(Runs() if runs is None else runs)

    def add(self, runs: Runs, sign: int = 1) -> None:
        """Count more runs, or with a `sign` of -1 take back some that were counted."""
        self._grow()
        more_ns, more_samples = (array("q", [0]) * len(self.stacks) for _ in range(2))
        for stack, ns, samples in zip(runs.stacks, runs.durations, runs.samples, strict=True):
            more_ns[stack] += sign * ns
            more_samples[stack] += sign * samples
        tops = set(runs.stacks)
        for stack in tops:
            self.self_ns[stack] += more_ns[stack]
            self.self_samples[stack] += more_samples[stack]
        parents, total_ns, total_samples = self.stacks.parents, self.total_ns, self.total_samples
        first_child, next_sibling, linked = self._first_child, self._next_sibling, self._linked
        for stack in sorted(self._with_ancestors(tops), reverse=True):
            parent, ns, samples = parents[stack], more_ns[stack], more_samples[stack]
            total_ns[stack] += ns
            total_samples[stack] += samples
            more_ns[parent] += ns
            more_samples[parent] += samples
            if not linked[stack]:
                linked[stack] = 1
                next_sibling[stack] = first_child[parent]
                first_child[parent] = stack

    def children(self, stack: int) -> list[int]:
        """The sampled stacks that have one frame more than `stack`."""
        found = []
        child = self._first_child[stack]
        while child:
            if self.total_samples[child]:
                found.append(child)
            child = self._next_sibling[child]
        return found

    def walk(self) -> Iterator[tuple[int, int]]:
        """Each sampled stack and the number of frames beneath its top, depth first."""
        first_child, next_sibling, total_samples = self._first_child, self._next_sibling, self.total_samples
        later: list[int] = []
        stack = first_child[EMPTY_STACK]
        while stack or later:
            if not stack:
                stack = later.pop()
            elif total_samples[stack]:
                yield stack, len(later)
                later.append(next_sibling[stack])
                stack = first_child[stack]
            else:
                stack = next_sibling[stack]

    def _grow(self) -> None:
        size = len(self.stacks)
        sums = (self.self_ns, self.self_samples, self.total_ns, self.total_samples)
        for column in (*sums, self._first_child, self._next_sibling):
            column.frombytes(bytes(column.itemsize * (size - len(column))))
        self._linked += bytes(size - len(self._linked))

    def _with_ancestors(self, tops: set[int]) -> list[int]:
        parents = self.stacks.parents
        seen = bytearray(len(parents))
        found = []
        for stack in tops:
            while not seen[stack]:
                seen[stack] = 1
                found.append(stack)
                stack = parents[stack]
        return found
