"""Samples that have been taken."""

import os
from collections.abc import Iterator
from dataclasses import replace
from functools import cache, lru_cache

from rbsample.api.values import (
    Finding,
    Frame,
    GvlWait,
    Operation,
    Process,
    Sample,
    Server,
    Thread,
    public_finding,
    public_frame,
    public_operation,
    public_process,
)
from rbsample.errors import UsageError
from rbsample.findings.explanation import explain
from rbsample.formats.registry import DEFAULT_FORMAT, FormatOptions, format_named, format_of_path
from rbsample.output.files import replacing
from rbsample.output.sources import FilesOf, RecordedFiles, add_sources
from rbsample.profile.analysis.operations.gvl import NOBODY, GvlHolders
from rbsample.profile.analysis.selection import Selection, select
from rbsample.profile.analysis.servers import server_totals
from rbsample.profile.io import loading
from rbsample.profile.model import LATE, UNREADABLE_SAMPLES, Profile
from rbsample.profile.modes import ALLOCATIONS, Mode
from rbsample.profile.operations import CALL_TAG, OPERATION_TAG, QUERY_TAG, TRANSACTION_TAG, WAITS_ON_TAG
from rbsample.profile.samples import Runs, state_of


class Recording:
    """A profile in memory, with every thread at every tick. It comes from `load` or `Sampler.record`."""

    def __init__(self, _profile: Profile, _files_of: FilesOf, _shows_secrets: bool = False) -> None:
        self._shows_secrets = _shows_secrets
        self._profile = _profile
        self._files_of = _files_of

    @property
    def duration(self) -> float:
        """Its length in seconds."""
        return self._profile.duration_ns / 1e9

    @property
    def late(self) -> int:
        """How many ticks were missed. The durations of the samples make up for them."""
        return self._profile.counters[LATE]

    @property
    def unreadable(self) -> int:
        """How many samples have the frame "(unreadable)" in place of a stack."""
        return self._profile.counters[UNREADABLE_SAMPLES]

    @property
    def notes(self) -> tuple[str, ...]:
        """What the command line would have told the user, such as that the file was cut short."""
        return tuple(self._profile.notes)

    def samples(self, mode: str = "active") -> Iterator[Sample]:
        """Those that count in `mode`: "active", "wall", "cpu" or "gvl". Each thread's are in time order."""
        return samples_of(self._profile, self._profile.runs, mode_named(mode))

    def findings(self) -> list[Finding]:
        """What is wrong, the costliest first."""
        return list(map(public_finding, explain(self._profile).findings))

    def operations(self) -> list[Operation]:
        """Each request, job, test and task that was seen, in the order in which they began."""
        operations = (public_operation(self._profile, key) for key in self._profile.operations)
        return sorted(operations, key=lambda operation: operation.start)

    def servers(self) -> list[Server]:
        """The fullest first."""
        profile, gvl = self._profile, GvlHolders(self._profile)
        return [
            Server(
                name=each.name,
                pids=tuple(sorted(profile.processes[key].pid for key in each.processes)),
                capacity=each.capacity,
                utilisation=each.utilisation,
                gvl_held=gvl.held_share(each.processes),
                queued=each.queued,
                backlog=each.backlog,
                queue_seconds=None if each.wait_ns is None else each.wait_ns / 1e9,
            )
            for each in server_totals(profile)
        ]

    def gvl_waits(self, operation: int | str | None = None) -> list[GvlWait]:
        """The longest first: of all threads, or of the operations that have this id or name."""
        selection = Selection(Mode.WALL, operation=() if operation is None else (str(operation),))
        return [
            GvlWait(holder="" if holder == NOBODY else holder.name, line=holder.line, duration=ns / 1e9)
            for holder, ns in GvlHolders(select(self._profile, selection)).of().most_common()
        ]

    def processes(self) -> list[Process]:
        return list(map(public_process, self._profile.processes.values()))

    def write(
        self,
        path: str | os.PathLike[str],
        format: str | None = None,
        mode: str = "active",
        *,
        source: bool = True,
    ) -> None:
        """Write it as `rbsample report` would: in the format that is named, or that `path` suggests."""
        chosen = format_named(format) if format else format_of_path(os.fspath(path)) or DEFAULT_FORMAT
        selection = Selection(allocations=True) if mode == ALLOCATIONS else Selection(mode=mode_named(mode))
        profile = replace(select(self._profile, chosen.selection(selection)), sources={})
        if chosen.needs_sources and source:
            add_sources(profile, self._files_of)
        with replacing(path, private=self._shows_secrets) as out:
            chosen.write(profile, out, FormatOptions(mode=selection.mode, filters=selection.description))


def load(path: str | os.PathLike[str], *more: str | os.PathLike[str]) -> Recording:
    """Read raw recordings, rbspy's raw files or collapsed stacks. Several are joined end to end."""
    return Recording(loading.load([path, *more]), RecordedFiles())


def mode_named(name: str) -> Mode:
    try:
        return Mode(name)
    except ValueError:
        choices = ", ".join(mode.value for mode in Mode)
        raise UsageError(f"there is no mode {name!r}", f"Choose one of: {choices}.") from None


def samples_of(profile: Profile, runs: Runs, mode: Mode) -> Iterator[Sample]:
    frame_of = cache(public_frame)

    @lru_cache(maxsize=4096)
    def frames_of(stack: int) -> tuple[Frame, ...]:
        return tuple(map(frame_of, reversed(profile.stacks.frames_of(stack))))

    for run in runs:
        if mode.admits(run.status):
            thread, tags = profile.threads[run.thread], dict(profile.labels[run.labels])
            yield Sample(
                thread=Thread(
                    pid=profile.processes[thread.process].pid,
                    tid=thread.tid,
                    name=thread.name,
                    fiber=thread.fiber,
                    state=state_of(run.status).value,
                    frames=frames_of(run.stack),
                    operation=tags.get(OPERATION_TAG, ""),
                    query=tags.get(QUERY_TAG, ""),
                    call=tags.get(CALL_TAG, ""),
                    in_transaction=TRANSACTION_TAG in tags,
                    waits_on=tags.get(WAITS_ON_TAG, ""),
                ),
                start=run.start_ns / 1e9,
                duration=run.duration_ns / 1e9,
                count=run.samples,
                tags=tags,
            )
