"""Self and total time by method or by line."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from rbsample.profile.analysis.names import method_of
from rbsample.profile.analysis.weights import Weights
from rbsample.profile.frames import Frame
from rbsample.profile.samples import Runs
from rbsample.profile.stacks import Stacks

Identity = Callable[[Frame], Frame]  # method_of, line_of, or another that gives equal frames for equal things


class Grouping:
    """Numbers the frames of `stacks` so that those with one identity share a number."""

    def __init__(self, stacks: Stacks, identity: Identity = method_of) -> None:
        self.frames: list[Frame] = []  # the identities, by number
        self._stacks = stacks
        self._identity = identity
        self._by_identity: dict[Frame, int] = {}
        self._by_frame: list[int] = []

    def numbers(self) -> list[int]:
        """The number of each frame that `stacks` has by now."""
        for frame in map(self._identity, self._stacks.frames[len(self._by_frame) :]):
            number = self._by_identity.setdefault(frame, len(self.frames))
            if number == len(self.frames):
                self.frames.append(frame)
            self._by_frame.append(number)
        return self._by_frame


def activations(weights: Weights, numbers: list[int]) -> Iterator[tuple[int, int, bool]]:
    """Each sampled stack, the number of its top frame, and whether no frame beneath has that number too."""
    leaves = weights.stacks.leaves
    path: list[int] = []
    entered = [0] * len(numbers)  # the depth at which each number last came into the path
    for stack, depth in weights.walk():
        number = numbers[leaves[stack]]
        del path[depth:]
        is_outermost = entered[number] >= depth or path[entered[number]] != number
        if is_outermost:
            entered[number] = depth
        path.append(number)
        yield stack, number, is_outermost


@dataclass(slots=True)
class Row:
    frame: Frame
    self_ns: int = 0
    total_ns: int = 0
    self_samples: int = 0
    total_samples: int = 0


class Table:
    """A row for each method or line. A sample counts once in a row's total, however deep the recursion."""

    def __init__(self, stacks: Stacks, runs: Runs | None = None, identity: Identity = method_of) -> None:
        self.total_ns = 0
        self.total_samples = 0
        self._stacks = stacks
        self._grouping = Grouping(stacks, identity)
        self._rows: list[Row] = []
        if runs is not None:
            self.add(runs)

    def add(self, runs: Runs, sign: int = 1) -> None:
        """Count more runs, or with a `sign` of -1 take back some that were counted."""
        weights = Weights(self._stacks, runs)
        numbers, rows = self._grouping.numbers(), self._rows
        rows.extend(map(Row, self._grouping.frames[len(rows) :]))
        self.total_ns += sign * weights.total_ns[0]
        self.total_samples += sign * weights.total_samples[0]
        for stack, number, is_outermost in activations(weights, numbers):
            row = rows[number]
            if is_outermost:
                row.total_ns += sign * weights.total_ns[stack]
                row.total_samples += sign * weights.total_samples[stack]
            if samples := weights.self_samples[stack]:
                row.self_ns += sign * weights.self_ns[stack]
                row.self_samples += sign * samples

    def rows(self) -> list[Row]:
        """The rows that have samples, most self time first."""
        rows = [row for row in self._rows if row.total_samples]
        return sorted(rows, key=lambda row: (-row.self_ns, -row.total_ns, row.frame[:3]))
