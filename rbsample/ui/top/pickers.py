"""The lists from which a thread, a process or a tag is chosen. Each row shows how its time was spent."""

from abc import abstractmethod
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from typing import Any, NamedTuple, Protocol, TypeVar

from rbsample.formats.wording import length_of
from rbsample.profile.analysis.names import process_name, thread_names
from rbsample.profile.model import Profile
from rbsample.profile.operations import CALL_TAG, QUERY_TAG, TRANSACTION_TAG, WAITS_ON_TAG
from rbsample.profile.samples import Run, State, is_idle, state_of
from rbsample.ui.columns import SHARE_WIDTH
from rbsample.ui.paint import Line, cut_end
from rbsample.ui.top.figures import Figures
from rbsample.ui.top.history import LastSeen
from rbsample.ui.top.states import TimeKey
from rbsample.ui.top.view import Context, Keyed, View

_COLUMNS = {
    State.RUNNING: ("running", "green"),
    State.NATIVE: ("native", "cyan"),
    State.GVL_WAIT: ("wait", "yellow"),
    State.BLOCKED: ("blocked", ""),
}


class Choosable(Keyed, Protocol):
    @property
    def name(self) -> str: ...

    @property
    def changes(self) -> dict[str, Any]: ...


Row = TypeVar("Row", bound=Choosable)


class Chooser(View[Row]):
    """A list in which Enter narrows the selection to a row."""

    def detail(self) -> str:
        return self.current.name if self.current else ""


class Option(NamedTuple):
    key: Hashable
    name: str
    times: Counter[State]
    changes: dict[str, Any]  # to the Selection
    doing: str = ""


class Picker(Chooser[Option]):
    noun: str
    field: str  # of Selection

    @abstractmethod
    def groups_of(self, profile: Profile, key: TimeKey) -> Iterable[Hashable]: ...

    @abstractmethod
    def options(self, context: Context, times: dict[Hashable, Counter[State]]) -> Iterable[Option]: ...

    def find_items(self, context: Context) -> Sequence[Option]:
        times: defaultdict[Hashable, Counter[State]] = defaultdict(Counter)
        overall: Counter[State] = Counter()
        for key, ns in context.figures.all_times.items():
            overall[key.state] += ns
            for group in self.groups_of(context.figures.profile, key):
                times[group][key.state] += ns
        options = [Option((), f"any {self.noun}", overall, {self.field: ()}), *self.options(context, times)]
        return [option for option in options if context.admits(f"{option.name} {option.doing}")]

    def heading(self, context: Context, width: int) -> Line:
        titles = "".join(title.rjust(SHARE_WIDTH) for title, _ in _COLUMNS.values())
        return [(f"{titles}  choose a {self.noun}", "")]

    def lines(self, items: Sequence[Option], context: Context, width: int) -> list[Line]:
        room = min(
            max(16, width // 4), max((len(option.name) for option in items if option.doing), default=0)
        )
        return [
            [*_shares(times), (f"  {cut_end(name, room) if doing else name}  ", ""), (doing, "yellow")]
            for _, name, times, _, doing in items
        ]

    def detail(self) -> str:
        return f"{self.current.name}  {self.current.doing}".rstrip() if self.current else ""


def what_it_does(figures: Figures, seen: LastSeen, with_length: bool = True) -> str:
    """A thread's operation, what it waits on, and the app's line that it is at."""
    run, operation = seen
    tags, words = dict(figures.profile.labels[run.labels]), []
    if operation:
        words += [operation.label, operation.detail if operation.detail != operation.name else ""]
        words += [f"for {length_of(operation._replace(unfinished=False))}"] * with_length
    state = state_of(run.status).value
    named = tags.get(QUERY_TAG) or tags.get(CALL_TAG) or tags.get(WAITS_ON_TAG)
    words.append(named or ("" if is_idle(run.status) else state))
    words += _gvl_holder(figures, run) if state_of(run.status) is State.GVL_WAIT else []
    words += ["in a transaction"] * (TRANSACTION_TAG in tags)
    return "  ".join(filter(None, (*words, figures.charges.of(run.stack).text)))


def _gvl_holder(figures: Figures, waiter: Run) -> list[str]:
    threads = figures.profile.threads
    gvl = threads[waiter.thread].process, threads[waiter.thread].ractor
    for run, operation in figures.last_seen.values():
        thread = threads[run.thread]
        if state_of(run.status) is State.RUNNING and (thread.process, thread.ractor) == gvl:
            return [f"behind {operation.label if operation else f'thread {thread.name or thread.tid}'}"]
    return []


def _shares(times: Counter[State]) -> Line:
    return [
        (f"{times[state] / (times.total() or 1):{SHARE_WIDTH}.1%}", style if times[state] else "dim")
        for state, (_, style) in _COLUMNS.items()
    ]


def _busiest_first(option: Option) -> int:
    return option.times[State.BLOCKED] - option.times.total()


class ThreadPicker(Picker):
    noun = field = "thread"

    def groups_of(self, profile: Profile, key: TimeKey) -> Iterable[Hashable]:
        return [key.thread]

    def options(self, context: Context, times: dict[Hashable, Counter[State]]) -> Iterable[Option]:
        profile, pids = context.figures.profile, context.figures.choice.selection.process
        options = []
        for key, name in thread_names(profile).items():
            pid = profile.processes[profile.threads[key].process].pid
            if key in times and (not pids or pid in pids):
                label = (f"{pid} " if len(profile.processes) > 1 else "") + name.removeprefix("thread ")
                seen = context.figures.last_seen.get(key)
                doing = what_it_does(context.figures, seen) if seen else ""
                options.append(Option(key, label, times[key], {"thread": (name,)}, doing))
        return sorted(options, key=_busiest_first)


class ProcessPicker(Picker):
    noun = field = "process"

    def groups_of(self, profile: Profile, key: TimeKey) -> Iterable[Hashable]:
        return [profile.threads[key.thread].process]

    def options(self, context: Context, times: dict[Hashable, Counter[State]]) -> Iterable[Option]:
        for key, process in context.figures.profile.processes.items():
            if key in times:
                name = process_name(process).removeprefix("process ")
                yield Option(key, name, times[key], {"process": (process.pid,), "thread": ()})


class TagPicker(Picker):
    noun, field = "tag", "where"

    def groups_of(self, profile: Profile, key: TimeKey) -> Iterable[Hashable]:
        return profile.labels[key.labels]

    def options(self, context: Context, times: dict[Hashable, Counter[State]]) -> Iterable[Option]:
        tags = sorted({tag for labels in context.figures.profile.labels for tag in labels if tag in times})
        options = (Option(tag, "=".join(tag), times[tag], {"where": (tag,)}) for tag in tags)
        return sorted(options, key=_busiest_first)
