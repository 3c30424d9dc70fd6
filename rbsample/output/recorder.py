"""Takes a sampler's batches to raw files, and those to outputs and uploads."""

import os
import queue
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from rbsample.errors import RbsampleError
from rbsample.formats.wording import counted
from rbsample.output import cache
from rbsample.output.files import OnStall, StandardOutputClosed, display_name, is_stream
from rbsample.output.plan import Plan
from rbsample.output.raw import RawFile
from rbsample.output.rendering import Outcome
from rbsample.output.ring import Ring
from rbsample.output.sources import LiveFiles
from rbsample.output.upload import Uploader
from rbsample.profile.model import TICKS, Batch
from rbsample.workers import call_in_worker

_MAX_BACKLOG = 8


@dataclass
class _Period:
    raw: RawFile
    output: str | None
    ticks: int = 0


class Recorder:
    """A recording is one period, or with --rotate many. While sampling goes on, other processes render them.

    Nothing is created before the first batch. Failures are told to `warn`, not raised.
    """

    def __init__(
        self,
        plan: Plan,
        pid: int | None,
        say: Callable[[str], None],
        say_progress: Callable[[str], None],
        warn: Callable[[str], None],
        on_stall: OnStall,
    ) -> None:
        self.uploader = Uploader(plan.server, warn) if plan.server else None
        self._ring = plan.raws if isinstance(plan.raws, Ring) else None
        self.periods_written = 0
        self.last_output: str | None = None
        self.last_raw: str | None = None
        self.outcome = Outcome()  # of the last output
        self.unwritten_raw: RawFile | None = None  # the latest, if no output has been made of it
        self._failed = False
        self._plan = plan
        self._say, self._say_progress, self._warn, self._on_stall = say, say_progress, warn, on_stall
        self._period: _Period | None = None
        self._files = LiveFiles()
        if pid:
            self._hold_files(pid)
        self._jobs: queue.Queue[Callable[[], None]] = queue.Queue()
        threading.Thread(target=self._work, name="rendering", daemon=True).start()

    @property
    def raw(self) -> RawFile:
        """The one that the last batch went to."""
        assert self._period
        return self._period.raw

    @property
    def must_stop(self) -> bool:
        """Whether the raw file has failed. With --rotate the next period gets another chance instead."""
        return bool(self._period and self._period.raw.error and not self._plan.rotate)

    @property
    def has_failed(self) -> bool:
        return self._failed or bool(self.uploader and self.uploader.dropped and not self.uploader.sent)

    def add(self, batch: Batch) -> None:
        if batch.header is not None or self._period is None:
            self._rotate_out()
            self._period = self._begin(batch.header.start_unix_ns / 1e9 if batch.header else time.time())
        self._period.raw.add(batch)
        self._period.ticks += batch.counters[TICKS]
        for process in batch.processes.values():
            self._hold_files(process.pid)
        if self._ring:
            self._ring.tend(self._period.raw)

    def write_so_far(self) -> None:
        """Write the unfinished period under the name that the finished one will take."""
        period = self._period
        if period is None or period.output is None or is_stream(period.output):
            self._warn("SIGUSR1 needs an output that is a file: give --file")
        elif self._jobs.qsize() < _MAX_BACKLOG:
            self._jobs.put(partial(self._write_so_far, os.dup(period.raw.descriptor), period.output))

    def finish(self) -> None:
        """Sampling is over: write the last period, and wait for all the rest."""
        period, self._period = self._period, None
        self._jobs.join()
        if period and self._plan.rotate and not period.ticks and self.periods_written:
            self._discard_raw(period)  # the recording ended just as the period began
        elif period:
            self._end_raw(period)
            self._complete(period, while_sampling=False)
        if self._ring:
            self._ring.tend(None)
            if self._ring.unsaved:
                self._fail(f"{counted(self._ring.unsaved, 'period')} could not be written in full")
        if self.uploader:
            self.uploader.close()

    def _hold_files(self, pid: int) -> None:
        if self._plan.rendering.format.needs_sources:
            self._files.hold(pid)

    def _begin(self, start: float) -> _Period:
        outputs = self._plan.outputs
        raws, is_private = self._plan.raws, self._plan.rendering.shows_secrets or bool(self._ring)
        raw = RawFile(raws.reserve(start), raws.make_folders, self._on_stall, private=is_private)
        self.unwritten_raw = raw
        return _Period(raw, outputs.reserve(start) if outputs else None)

    def _rotate_out(self) -> None:
        if (period := self._period) is None:
            return
        self._end_raw(period)
        self._files = LiveFiles()
        if self._jobs.qsize() < _MAX_BACKLOG:
            self._jobs.put(partial(self._complete, period, while_sampling=True))
        else:
            self._fail(f"periods end faster than they can be written: one is left as {period.raw.path}")
            self._release(period)

    def _end_raw(self, period: _Period) -> None:
        period.raw.finish()
        if not period.raw.error:
            self.last_raw = period.raw.path
        elif not self._ring:
            self._fail(period.raw.error)

    def _work(self) -> None:
        while True:
            job = self._jobs.get()
            try:
                job()
            finally:
                self._jobs.task_done()

    def _write_so_far(self, raw: int, output: str) -> None:
        try:
            self._make_folders(output)
            call_in_worker(partial(self._plan.rendering.write, raw, output), [raw])
        except RbsampleError as error:
            self._warn(str(error))
        else:
            self._say_progress(f"Wrote the profile so far to {output}")
        finally:
            os.close(raw)

    def _complete(self, period: _Period, while_sampling: bool) -> None:
        rendering, raw = self._plan.rendering, period.raw.descriptor
        try:
            if self.uploader:
                make = partial(rendering.payloads, raw)
                payloads = call_in_worker(make, [raw]) if while_sampling else make()
                self.uploader.make_room(len(payloads))
                for payload in payloads:
                    self.uploader.offer(payload)
            if period.output:
                self._make_folders(period.output)
            if period.output and while_sampling:
                call_in_worker(partial(rendering.write, raw, period.output), [raw])
                self._say_progress(f"Wrote {display_name(period.output)}")
            elif period.output:
                self.outcome = rendering.write(raw, period.output, self._files, self._on_stall)
        except RbsampleError as error:
            self._fail(error)
            self._release(period)
            return
        self.periods_written += 1
        self.last_output = period.output
        if self.unwritten_raw is period.raw:
            self.unwritten_raw = None
        if self._plan.keeps_raw:
            self._release(period)
        else:
            self._discard_raw(period)

    def _discard_raw(self, period: _Period) -> None:
        period.raw.delete()
        self._release(period)

    def _make_folders(self, output: str) -> None:
        if self._plan.outputs:
            self._plan.outputs.make_folders(output)

    def _release(self, period: _Period) -> None:
        if self._ring and period.raw.error:
            self._ring.hold(period.raw)
            return
        folder = self._plan.cache_folder
        if folder and period.raw.is_kept and (deleted := cache.prune(folder)):  # while ours is still in use
            limit = f"{cache.MAX_BYTES >> 30} GiB"
            self._say(
                f"Deleted {counted(deleted, 'old recording')} from {folder}, to keep it within {limit}."
            )
        period.raw.close()
        self._plan.raws.release(period.raw.path)
        if self._plan.outputs and period.output:
            self._plan.outputs.release(period.output)

    def _fail(self, problem: object) -> None:
        if not isinstance(problem, StandardOutputClosed):
            self._failed = True
            self._warn(str(problem))
