"""Files of any kind that we can read, as one profile."""

import os
import sys
from array import array
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import BinaryIO

from rbsample.errors import RecordingError
from rbsample.profile.merging import Merger
from rbsample.profile.model import Batch, Profile
from rbsample.profile.recording import read_batches
from rbsample.profile.runs import RunTotals, between, kept
from rbsample.profile.samples import Runs
from rbsample.profile.selection import EVERYTHING, Selection, select
from rbsample.profile.text import harmless

STANDARD_INPUT = "-"

Progress = Callable[[int, int | None], None]  # bytes read, and of how many if that is known


def load(
    paths: Sequence[str | os.PathLike[str]],
    selection: Selection = EVERYTHING,
    keep_times: bool = True,
    progress: Progress | None = None,
) -> Profile:
    """Read and merge `paths`, one after another in time, and keep what `selection` asks for.

    Without `keep_times`, equal runs are summed, so that memory does not grow with the length of a recording.
    """
    loader = _Loader(selection, keep_times)
    for path in map(os.fspath, paths):
        with _opened(path) as file:
            for batch in read_batches(file):
                loader.add(batch)
    return select(loader.finish(), replace(selection, from_seconds=0, to_seconds=None))


@contextmanager
def _opened(path: str) -> Iterator[BinaryIO]:
    name = "standard input" if path == STANDARD_INPUT else harmless(path)
    try:
        if path == STANDARD_INPUT:
            yield sys.stdin.buffer
        else:
            with open(path, "rb") as file:
                yield file
    except OSError as error:
        raise RecordingError(f"can't read {name}: {error.strerror}") from None
    except RecordingError as error:
        raise RecordingError(f"{name}: {error.message}", error.advice) from None


class _Loader:
    """Gathers batches. Each header begins a part, whose ids and times count from 0."""

    def __init__(self, selection: Selection, keep_times: bool) -> None:
        self._selection = selection
        self._new_store: Callable[[], Runs | RunTotals] = Runs if keep_times else RunTotals
        self._merger = Merger()
        self._runs = self._new_store()
        self._part: Profile | None = None
        self._part_runs = self._new_store()

    def add(self, batch: Batch) -> None:
        if batch.header is not None or self._part is None:
            self._end_part()
            self._part = Profile()
        runs, batch.runs = batch.runs, Runs()
        self._part.add(batch)
        runs = kept(runs, self._selection.mode.mask(runs))
        if offset := self._merger.profile.duration_ns:
            runs.starts[:] = array("q", [start + offset for start in runs.starts])
        self._part_runs.extend(between(runs, *self._selection.span_ns))

    def finish(self) -> Profile:
        self._end_part()
        return replace(self._merger.profile, runs=_runs_of(self._runs))

    def _end_part(self) -> None:
        if self._part is None:
            return
        self._part.runs = _runs_of(self._part_runs)
        runs = self._merger.absorb(self._part)
        if self._merger.profile is self._part:  # the first part keeps its ids, and so its index
            self._runs = self._part_runs
        else:
            self._runs.extend(runs)
        self._part_runs = self._new_store()


def _runs_of(store: Runs | RunTotals) -> Runs:
    return store if isinstance(store, Runs) else store.runs
