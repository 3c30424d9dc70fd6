"""Runs a recording, for `record` and `agent`: from the sampler's start to the closing lines."""

import argparse
import gc
import shlex
import signal
import sys
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, closing
from typing import Any

from rbsample.cli.messages import say, warn
from rbsample.cli.session import GRACE_SECONDS, Session, TooBrief, start_session
from rbsample.errors import NoRubySeen, OutputError
from rbsample.formats.wording import counted, duration
from rbsample.output.files import STANDARD_OUTPUT, display_name
from rbsample.output.plan import Plan
from rbsample.output.raw import RawFile
from rbsample.output.recorder import Recorder
from rbsample.output.ring import Ring
from rbsample.output.totals import Totals
from rbsample.profile.model import Batch, Header
from rbsample.sampling.processes.command import SIGNAL_STATUS
from rbsample.sampling.sampler import Ending

_MAX_HELD_BACK = 120  # batches
_SECONDS_BETWEEN_COLLECTIONS = 30


class Recording:
    """Passes the sampler's batches on to the recorder, the live summary and what watches them."""

    def __init__(
        self,
        args: argparse.Namespace,
        plan: Plan,
        sampler_options: Mapping[str, Any] | None = None,
        metrics_address: tuple[str, int] | None = None,
    ) -> None:
        self._args = args
        self._plan = plan
        self._sampler_options = sampler_options or {}
        self._metrics_address = metrics_address
        self._is_agent = isinstance(plan.raws, Ring)
        self._totals = Totals()
        self._wants_profile_so_far = False
        self._session: Session | None = None
        self._stalled_streams: set[str] = set()

    def run(self) -> int:
        signal.signal(signal.SIGUSR1, self._on_sigusr1)
        try:
            with ExitStack() as locks:
                locks.enter_context(self._plan.lock())
                try:
                    return self._run_session(locks)
                except TooBrief:
                    return self._write_empty_profile()
        finally:
            signal.signal(signal.SIGUSR1, signal.SIG_IGN)  # as it exits, Python would make it fatal again

    def _on_sigusr1(self, _number: int, _frame: object) -> None:
        self._wants_profile_so_far = True

    def _run_session(self, locks: ExitStack) -> int:
        with start_session(self._args, self._plan.rotate, **self._sampler_options) as session:
            self._session = session
            recorder = self._new_recorder(session.pid)
            try:
                self._record(session, recorder)
            except KeyboardInterrupt:
                warn("interrupted")
                return SIGNAL_STATUS + signal.SIGINT
            finally:
                if (raw := recorder.unwritten_raw) and raw.is_kept:
                    say(_recovery_line(raw))
            locks.close()  # the command may run on for long
            return session.exit_status() or int(recorder.has_failed)

    def _write_empty_profile(self) -> int:
        """A script that sees status 0 goes on to use the files."""
        self._session = None
        recorder = self._new_recorder(None)
        recorder.add(Batch(header=Header(time.time_ns(), round(1e9 / self._args.rate))))
        recorder.finish()
        for line in _written_lines(self._plan, recorder, self._totals):
            say(line)
        return int(recorder.has_failed)

    def _new_recorder(self, pid: int | None) -> Recorder:
        return Recorder(self._plan, pid, say, self._say_unless_silent, warn, self._on_stall)

    def _record(self, session: Session, recorder: Recorder) -> None:
        args = self._args
        if not args.command:
            length = f" for {duration(round(args.duration * 1e9))}" if args.duration else ""
            subject = f"process {session.pid}" if session.pid else f"the Rubies of {session.selector}"
            subject = "every Ruby" if str(session.selector) == "--all" else subject
            self._say_unless_silent(f"Recording {subject}{length}. Ctrl-C stops it.")
            if session.has_waited:
                self._say_unless_silent("There is none yet. Waiting for one.")
        try:
            self._pass_batches_on(session, recorder)
        except NoRubySeen:
            if not self._is_agent:
                raise
        except Exception:
            if self._totals.seconds:  # whatever stopped the sampler, what it took is good
                self._finish(session, recorder)
            raise
        self._finish(session, recorder)

    def _pass_batches_on(self, session: Session, recorder: Recorder) -> None:
        plan, totals = self._plan, self._totals
        wants_summary = not (self._args.silent or self._is_agent) and (not plan.rotate or sys.stderr.isatty())
        with ExitStack() as stack:
            monitoring = summary = None
            if plan.incidents:
                from rbsample.cli.monitoring import Monitoring

                monitoring = Monitoring(self._args, plan, session, recorder, totals, self._metrics_address)
                stack.enter_context(closing(monitoring))
            if wants_summary:
                from rbsample.ui.summary import LiveSummary

                summary = stack.enter_context(LiveSummary(sys.stderr, plan.rendering.selection))
            batches = session.sampler if self._is_agent else once_ruby_is_seen(session.sampler)
            for batch in _freeing_ended_processes(batches):
                recorder.add(batch)
                if monitoring:
                    monitoring.add(batch)
                new_notes = totals.add(batch)
                if plan.rotate:  # its end may be weeks away
                    for note in new_notes:
                        say(f"Note: {note}")
                if isinstance(plan.raws, Ring) and recorder.raw.size > plan.raws.max_period_bytes:
                    session.sampler.end_period()
                if recorder.must_stop:
                    session.give_up()
                if self._wants_profile_so_far:
                    self._wants_profile_so_far = False
                    recorder.write_so_far()
                if summary:
                    summary.add(batch)

    def _finish(self, session: Session, recorder: Recorder) -> None:
        if session.sampler.ending is Ending.TARGET_EXITED and not session.command:
            say(f"Process {session.pid} has exited." if session.pid else "The processes have exited.")
        for line in self._totals.describe(self._args.rate, with_notes=not self._plan.rotate):
            say(line)
        say(session.cost())
        recorder.finish()
        for line in _written_lines(self._plan, recorder, self._totals):
            say(line)

    def _say_unless_silent(self, text: str) -> None:
        if not self._args.silent:
            say(text)

    def _on_stall(self, name: str, seconds: float) -> None:
        if seconds < GRACE_SECONDS:
            return
        if self._session and self._session.must_exit:
            raise OutputError(f"can't write {name}: nothing is reading it")
        if name not in self._stalled_streams and name != display_name(STANDARD_OUTPUT):  # that may be a pager
            self._stalled_streams.add(name)
            say(f"Waiting for a program to read {name}.")


def once_ruby_is_seen(batches: Iterable[Batch]) -> Iterator[Batch]:
    """Holds the first batches back, so that a command that turns out not to be Ruby replaces no file."""
    batches, held = iter(batches), []
    for batch in batches:
        held.append(batch)
        if batch.threads or len(held) == _MAX_HELD_BACK:
            break
    while held:
        yield held.pop(0)
    yield from batches


def _freeing_ended_processes(batches: Iterable[Batch]) -> Iterator[Batch]:
    """What we know of a process is old and cyclic, which Python by itself collects only after hours."""
    has_garbage, due_at = False, time.monotonic() + _SECONDS_BETWEEN_COLLECTIONS
    for batch in batches:
        yield batch
        if has_garbage and time.monotonic() >= due_at:
            gc.collect()
            has_garbage, due_at = False, time.monotonic() + _SECONDS_BETWEEN_COLLECTIONS
        has_garbage |= any(each.end_ns is not None for each in batch.processes.values())


def _written_lines(plan: Plan, recorder: Recorder, totals: Totals) -> Iterator[str]:
    if not recorder.outcome.shows_samples and not plan.rotate:
        if totals.has_samples:
            yield "The profile is empty: no sample passes its mode and filters. The recording has them all."
        else:
            yield "The profile is empty: it was over before the first sample."
    yield from (f"Note: {advice}" for advice in recorder.outcome.advice)
    if recorder.last_output:
        name = display_name(recorder.last_output)
        if plan.rotate:
            yield f"Wrote {counted(recorder.periods_written, 'period')}, the last to {name}"
        else:
            yield f"Wrote {plan.rendering.format.name} to {name}"
    if recorder.last_raw and plan.keeps_raw:
        yield f"Wrote the {'last ' if plan.rotate else ''}raw recording to {display_name(recorder.last_raw)}"
    if uploader := recorder.uploader:
        sent = counted(uploader.sent, "profile")
        yield f"Uploaded {sent} to {uploader.server.url}; {uploader.dropped:,} dropped."


def _recovery_line(raw: RawFile) -> str:
    what = "The first part of the recording" if raw.error else "The recording"
    return f"{what} is kept. To write it: rbsample report -i {shlex.quote(raw.path)} -o FILE"
