"""`rbsample record` at work: passes batches on to the recorder and the summary."""

import argparse
import signal
import sys
from collections.abc import Iterable, Iterator
from contextlib import nullcontext

from rbsample.cli.messages import say, warn
from rbsample.cli.record_closing import rate_lines, recovery_line, written_lines
from rbsample.cli.session import Session, start_session
from rbsample.formats.wording import duration
from rbsample.output.plan import Plan
from rbsample.output.recorder import Recorder
from rbsample.output.tally import Tally
from rbsample.profile.model import Batch
from rbsample.sampling.command import SIGNAL_STATUS
from rbsample.sampling.sampler import Ending
from rbsample.ui.summary import LiveSummary

_MAX_HELD_BACK = 120  # batches


class Recording:
    def __init__(self, args: argparse.Namespace, plan: Plan) -> None:
        self._args = args
        self._plan = plan
        self._tally = Tally()
        self._wants_profile_so_far = False

    def run(self) -> int:
        signal.signal(signal.SIGUSR1, self._on_sigusr1)  # never restored: it would end us while we write
        with start_session(self._args, self._plan.rotate) as session:
            recorder = Recorder(self._plan, session.pid, self._say_unless_silent, warn)
            try:
                self._record(session, recorder)
            except KeyboardInterrupt:
                warn("interrupted")
                return SIGNAL_STATUS + signal.SIGINT
            finally:
                if (raw := recorder.unwritten_raw) and raw.is_kept:
                    say(recovery_line(raw))
            return session.exit_status() or int(recorder.has_failed)

    def _record(self, session: Session, recorder: Recorder) -> None:
        args = self._args
        if not args.command:
            length = f" for {duration(round(args.duration * 1e9))}" if args.duration else ""
            self._say_unless_silent(f"Recording process {session.pid}{length}. Ctrl-C stops it.")
        try:
            self._pass_batches_on(session, recorder)
        except Exception:
            if self._tally.seconds:  # whatever stopped the sampler, what it took is good
                self._finish(session, recorder)
            raise
        self._finish(session, recorder)

    def _pass_batches_on(self, session: Session, recorder: Recorder) -> None:
        plan, tally = self._plan, self._tally
        wants_summary = not self._args.silent and (not plan.rotate or sys.stderr.isatty())
        with LiveSummary(sys.stderr, plan.rendering.selection) if wants_summary else nullcontext() as summary:
            for batch in _once_ruby_is_seen(session.sampler):
                recorder.add(batch)
                new_notes = tally.add(batch)
                if plan.rotate:  # its end may be weeks away
                    for note in new_notes:
                        say(f"Note: {note}")
                if recorder.must_stop:
                    session.sampler.stop()
                if self._wants_profile_so_far:
                    self._wants_profile_so_far = False
                    recorder.write_so_far()
                if summary:
                    summary.add(batch)

    def _finish(self, session: Session, recorder: Recorder) -> None:
        if session.sampler.ending is Ending.TARGET_EXITED and not session.command:
            say(f"Process {session.pid} has exited.")
        for line in rate_lines(self._tally, self._args.rate, with_notes=not self._plan.rotate):
            say(line)
        recorder.finish()
        for line in written_lines(self._plan, recorder, self._tally):
            say(line)

    def _say_unless_silent(self, text: str) -> None:
        if not self._args.silent:
            say(text)

    def _on_sigusr1(self, _number: int, _frame: object) -> None:
        self._wants_profile_so_far = True


def _once_ruby_is_seen(batches: Iterable[Batch]) -> Iterator[Batch]:
    """Holds the first batches back, so that a command that turns out not to be Ruby replaces no file."""
    batches, held = iter(batches), []
    for batch in batches:
        held.append(batch)
        if batch.threads or len(held) == _MAX_HELD_BACK:
            break
    while held:
        yield held.pop(0)
    yield from batches
