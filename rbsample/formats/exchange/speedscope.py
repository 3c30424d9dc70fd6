"""speedscope's JSON, with a sampled profile for each thread."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import BinaryIO

from rbsample import __version__
from rbsample.formats.exchange.json_stream import Verbatim, write_json
from rbsample.formats.registry import FormatOptions
from rbsample.formats.wording import has_times, title_of
from rbsample.profile.analysis.names import display_name, file_of, line_of, method_of, thread_names
from rbsample.profile.analysis.runs import by_thread
from rbsample.profile.analysis.tables import Grouping
from rbsample.profile.frames import Frame
from rbsample.profile.model import Profile

_SCHEMA = "https://www.speedscope.app/file-format-schema.json"


def write(profile: Profile, out: BinaryIO, options: FormatOptions) -> None:
    grouping = Grouping(profile.stacks, line_of if options.lines else method_of)
    numbers = list(map(str, grouping.numbers()))

    @lru_cache(maxsize=1 << 14)
    def stack_text(stack: int) -> Verbatim:
        return Verbatim(f"[{','.join([numbers[frame] for frame in profile.stacks.frame_ids(stack)])}]")

    threads = by_thread(profile.runs)
    names = thread_names(profile)
    if len(profile.processes) > 1:
        pids = {key: profile.processes[thread.process].pid for key, thread in profile.threads.items()}
        names = {key: f"process {pids[key]}, {name}" for key, name in names.items()}
    times = [sum(map(profile.runs.durations.__getitem__, runs)) for runs in threads.values()]
    document = {
        "$schema": _SCHEMA,
        "name": title_of(profile, options),
        "exporter": f"rbsample@{__version__}",
        "activeProfileIndex": times.index(max(times)) if times else 0,
        "shared": {"frames": list(map(_frame, grouping.frames))},
        "profiles": (_thread(profile, names[key], runs, stack_text) for key, runs in threads.items()),
    }
    write_json(document, out)


def _frame(frame: Frame) -> dict[str, object]:
    fields = {"name": display_name(frame), "file": file_of(frame), "line": frame.line}
    return {key: value for key, value in fields.items() if value or key == "name"}


def _thread(
    profile: Profile, name: str, indexes: Sequence[int], stack_text: Callable[[int], Verbatim]
) -> dict[str, object]:
    runs = profile.runs
    unit, weights = ("nanoseconds", runs.durations) if has_times(profile) else ("none", runs.samples)
    return {
        "type": "sampled",
        "name": name,
        "unit": unit,
        "startValue": 0,
        "endValue": sum(map(weights.__getitem__, indexes)),
        "samples": (stack_text(runs.stacks[index]) for index in indexes),
        "weights": map(weights.__getitem__, indexes),
    }
