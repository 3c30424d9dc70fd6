"""Loading files for a command: progress, notes, sources, and what to say when nothing is left."""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from rbsample.cli.messages import warn
from rbsample.errors import RecordingError, UsageError
from rbsample.formats.advice import mode_hint
from rbsample.formats.wording import shortened
from rbsample.output.files import check_writable
from rbsample.profile.analysis.selection import Selection
from rbsample.profile.io.loading import STANDARD_INPUT, Progress, input_name, load
from rbsample.profile.model import Profile
from rbsample.profile.modes import Mode
from rbsample.profile.operations import OPERATION_TAG, SAMPLED_TAGS
from rbsample.profile.text import clock_time

_MAX_CHOICES = 12
_LONGEST_CHOICE = 120


@contextmanager
def progress_bar(doing: str, wanted: bool = True) -> Iterator[Progress | None]:
    """A bar that is drawn only on a terminal, and leaves no trace. It pulses until it is told a total."""
    if not wanted or not sys.stderr.isatty():
        yield None
        return
    from rich import progress
    from rich.console import Console

    columns = progress.TextColumn(doing), progress.BarColumn(), progress.TaskProgressColumn()
    with progress.Progress(
        *columns, console=Console(stderr=True), transient=True, redirect_stdout=False
    ) as bar:
        task = bar.add_task(doing, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)


def check_output(output: str, inputs: Sequence[str]) -> None:
    """Refuse, before any reading, an output that can't be written or that would destroy an input."""
    if os.path.isfile(output) and any(
        os.path.isfile(each) and os.path.samefile(each, output) for each in inputs
    ):
        raise UsageError(f"{output} is an input, and would be overwritten", "Give -o another file.")
    check_writable(output)


def load_with_progress(
    paths: Sequence[str], selection: Selection, keep_times: bool, keep_operations: bool = False
) -> Profile:
    """Load `paths`, and tell the user their notes."""
    if STANDARD_INPUT in paths and sys.stdin.isatty():
        raise UsageError("standard input is a terminal", "Name a recording, or pipe one in.")
    with progress_bar("Reading") as progress:
        profile = load(paths, selection, keep_times, progress, keep_operations)
    for note in profile.notes:
        warn(note)
    return profile


def require_samples(profile: Profile, paths: Sequence[str], selection: Selection) -> None:
    """Refuse a profile with nothing to show, naming what could have been chosen."""
    names = ", ".join(map(input_name, paths))
    if any(selection.mode.mask(profile.runs)):
        tags = {key for labels in profile.labels for key, _ in labels}
        for key in selection.by_tag:
            if key not in tags:
                warn(f"no sample has the tag {key}. {_how_to_get(key, profile)}")
        return
    if selection.from_unix_ns and not profile.duration_ns:
        raise RecordingError(f"{names} ends before --from {clock_time(selection.from_unix_ns)}")
    if not profile.threads:
        raise RecordingError(f"there are no samples in {names}")
    if hint := mode_hint(profile, selection.mode):
        raise RecordingError(
            f"no sample in {names} passes the filters in --mode {selection.mode.value}", hint
        )
    advice = []
    if selection.operation:
        advice.append("`rbsample report -f operations` lists its requests, jobs and tests, with their ids.")
    if selection.thread:
        threads = [thread.name or str(thread.tid) for thread in profile.threads.values()]
        advice.append(f"Its threads are: {_some(threads)}.")
    if selection.where:
        for key in dict(selection.where):
            pairs = [f"{key}={tags[key]}" for tags in map(dict, profile.labels) if key in tags]
            missing = f"It has no tag {key}. {_how_to_get(key, profile)}"
            advice.append(f"Its tags are: {_some(pairs)}." if pairs else missing)
    if selection.from_seconds and not profile.duration_ns:
        advice.append(f"It ends before --from {selection.from_seconds:g}.")
    if selection.allocations:
        advice.append(
            "--mode allocations counts the samples in which the collector was sweeping, and needs a "
            "recording made by rbsample. Record for longer, or raise --rate."
        )
    if selection.mode is Mode.BUSY:
        advice.append("--mode busy leaves out idle threads; --mode wall keeps all.")
    if selection.mode in (Mode.CPU, Mode.GVL):
        advice.append(f"--mode {selection.mode.value} leaves out waiting threads; --mode wall keeps all.")
    if selection == Selection(mode=selection.mode) and not advice:
        raise RecordingError(f"there are no samples in {names}")
    raise RecordingError(f"no sample in {names} passes the filters", "\n".join(advice))


def _how_to_get(key: str, profile: Profile) -> str:
    if key in (OPERATION_TAG, *SAMPLED_TAGS):
        return "It is recorded by default, where there is a request, job or test that rbsample knows."
    others = [other for labels in profile.labels for other, _ in labels]
    cause = f"Either record was not given --tag {key}, or no thread had set it."
    return f"{cause} It has the tags {_some(others)}." if others else cause


def _some(choices: list[str]) -> str:
    distinct = sorted({shortened(choice, _LONGEST_CHOICE) for choice in choices})
    more = f" and {len(distinct) - _MAX_CHOICES} more" if len(distinct) > _MAX_CHOICES else ""
    return ", ".join(distinct[:_MAX_CHOICES]) + more
