"""The lists from which a thread, a process or a tag is chosen. Each row shows how its time was spent."""

from abc import abstractmethod
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from typing import Any, NamedTuple

from rbsample.profile.analysis.names import process_name, thread_names
from rbsample.profile.model import Profile
from rbsample.profile.samples import State
from rbsample.ui.columns import SHARE_WIDTH
from rbsample.ui.paint import Line
from rbsample.ui.top.states import Activity
from rbsample.ui.top.view import Query, View

_COLUMNS = {
    State.RUNNING: ("running", "green"),
    State.NATIVE: ("native", "cyan"),
    State.GVL_WAIT: ("wait", "yellow"),
    State.BLOCKED: ("blocked", ""),
}


class Option(NamedTuple):
    key: Hashable
    name: str
    times: Counter[State]
    changes: dict[str, Any]  # to the Selection


class Picker(View[Option]):
    noun: str
    field: str  # of Selection

    @abstractmethod
    def groups_of(self, profile: Profile, activity: Activity) -> Iterable[Hashable]: ...

    @abstractmethod
    def options(self, query: Query, times: dict[Hashable, Counter[State]]) -> Iterable[Option]: ...

    def find_items(self, query: Query) -> Sequence[Option]:
        times: defaultdict[Hashable, Counter[State]] = defaultdict(Counter)
        overall: Counter[State] = Counter()
        for activity, ns in query.figures.all_times.items():
            overall[activity.state] += ns
            for group in self.groups_of(query.figures.profile, activity):
                times[group][activity.state] += ns
        options = [Option((), f"any {self.noun}", overall, {self.field: ()}), *self.options(query, times)]
        return [option for option in options if query.admits(option.name)]

    def heading(self, query: Query, width: int) -> Line:
        titles = "".join(title.rjust(SHARE_WIDTH) for title, _ in _COLUMNS.values())
        return [(f"{titles}  choose a {self.noun}", "")]

    def lines(self, items: Sequence[Option], query: Query, width: int) -> list[Line]:
        return [[*_shares(option.times), (f"  {option.name}", "")] for option in items]

    def detail(self) -> str:
        return self.current.name if self.current else ""


def _shares(times: Counter[State]) -> Line:
    return [
        (f"{times[state] / (times.total() or 1):{SHARE_WIDTH}.1%}", style if times[state] else "dim")
        for state, (_, style) in _COLUMNS.items()
    ]


def _busiest_first(option: Option) -> int:
    return option.times[State.BLOCKED] - option.times.total()


class ThreadPicker(Picker):
    noun = field = "thread"

    def groups_of(self, profile: Profile, activity: Activity) -> Iterable[Hashable]:
        return [activity.thread]

    def options(self, query: Query, times: dict[Hashable, Counter[State]]) -> Iterable[Option]:
        profile, pids = query.figures.profile, query.figures.choice.selection.process
        options = []
        for key, name in thread_names(profile).items():
            pid = profile.processes[profile.threads[key].process].pid
            if key in times and (not pids or pid in pids):
                label = (f"{pid} " if len(profile.processes) > 1 else "") + name.removeprefix("thread ")
                options.append(Option(key, label, times[key], {"thread": (name,)}))
        return sorted(options, key=_busiest_first)


class ProcessPicker(Picker):
    noun = field = "process"

    def groups_of(self, profile: Profile, activity: Activity) -> Iterable[Hashable]:
        return [profile.threads[activity.thread].process]

    def options(self, query: Query, times: dict[Hashable, Counter[State]]) -> Iterable[Option]:
        for key, process in query.figures.profile.processes.items():
            if key in times:
                name = process_name(process).removeprefix("process ")
                yield Option(key, name, times[key], {"process": (process.pid,), "thread": ()})


class TagPicker(Picker):
    noun, field = "tag", "where"

    def groups_of(self, profile: Profile, activity: Activity) -> Iterable[Hashable]:
        return profile.labels[activity.labels]

    def options(self, query: Query, times: dict[Hashable, Counter[State]]) -> Iterable[Option]:
        tags = sorted({tag for labels in query.figures.profile.labels for tag in labels if tag in times})
        options = (Option(tag, "=".join(tag), times[tag], {"where": (tag,)}) for tag in tags)
        return sorted(options, key=_busiest_first)
