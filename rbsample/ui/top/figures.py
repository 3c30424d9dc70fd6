"""The sums behind the screen, for one choice of samples. New samples are added, not all counted again."""

from collections import Counter, deque
from dataclasses import replace
from typing import NamedTuple

from rbsample.profile.analysis.calltree import CallTree
from rbsample.profile.analysis.names import line_of, method_of
from rbsample.profile.analysis.operations.activity import Activities
from rbsample.profile.analysis.rewriting.blame import Charges
from rbsample.profile.analysis.selection import Selection, Selector
from rbsample.profile.analysis.tables import Grouping, Table
from rbsample.profile.analysis.weights import Weights
from rbsample.profile.gc import GcReading
from rbsample.profile.model import Profile
from rbsample.profile.modes import Mode
from rbsample.profile.samples import Runs
from rbsample.profile.servers import ServerReading
from rbsample.ui.top.history import Ended, LastSeen, Slice
from rbsample.ui.top.states import TimeKey, times_of


class Choice(NamedTuple):
    selection: Selection
    by_line: bool = False
    window_ns: int | None = None  # None for all time


class _Counted(NamedTuple):
    """What a slice added, kept so that just that can be taken back."""

    piece: Slice
    all_times: Counter[TimeKey]
    chosen_times: Counter[TimeKey]


class Figures:
    def __init__(self, profile: Profile, choice: Choice, slices: list[Slice]) -> None:
        self.profile = profile
        self.choice = choice
        self.last_seen: dict[int, LastSeen] = {}  # these four are no sums, so they are set from outside
        self.superseded_names: set[str] = set()
        self.gc_readings: list[GcReading] = []
        self.server_readings: list[ServerReading] = []
        self.charges = Charges(profile.stacks)
        self._activities = Activities(profile)
        # The history has seen to these.
        selection = replace(choice.selection, from_seconds=0, to_seconds=None, operation=())
        self._selector = Selector(profile, selection)
        self._threads = Selector(profile, Selection(Mode.WALL, selection.thread, selection.process))
        self._window: deque[_Counted] = deque()

        stacks, identity = self._selector.stacks, line_of if choice.by_line else method_of
        self.length_ns = 0
        self.table = Table(stacks, identity=identity)
        self.weights = Weights(stacks)
        self.grouping = Grouping(stacks, identity)
        self.tree = CallTree(self.weights, identity)
        self.all_times: Counter[TimeKey] = Counter()
        self.chosen_times: Counter[TimeKey] = Counter()  # of the chosen threads, whatever else is chosen
        self.durations: Counter[Ended] = Counter()
        for piece in slices:
            self.add(piece)

    def add(self, piece: Slice) -> None:
        all_times = chosen_times = times_of(self.profile, piece.runs, self._activities)
        if self.choice.selection.thread or self.choice.selection.process:
            chosen_times = times_of(self.profile, self._threads.select(piece.runs).runs, self._activities)
        chosen = piece._replace(runs=self._selector.select(piece.runs).runs)
        counted = _Counted(chosen, all_times, chosen_times)
        self._count(counted, 1)
        if window_ns := self.choice.window_ns:
            self._window.append(counted)
            while self.length_ns - self._window[0].piece.length_ns >= window_ns:
                self._count(self._window.popleft(), -1)

    def selected(self, slices: list[Slice]) -> Profile:
        """The profile of the chosen samples of `slices`."""
        whole = Runs()
        for piece in slices:
            whole.extend(piece.runs)
        return replace(self._selector.select(whole), duration_ns=self.length_ns)

    def _count(self, counted: _Counted, sign: int) -> None:
        self.length_ns += sign * counted.piece.length_ns
        self.table.add(counted.piece.runs, sign)
        self.weights.add(counted.piece.runs, sign)
        if sign > 0:
            self.all_times.update(counted.all_times)
            self.chosen_times.update(counted.chosen_times)
            self.durations.update(counted.piece.durations)
        else:
            self.all_times -= counted.all_times
            self.chosen_times -= counted.chosen_times
            self.durations -= counted.piece.durations
