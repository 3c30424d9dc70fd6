"""`rbsample record` at work: passes batches on, and says how it went."""

import argparse
import shlex
import signal
import sys
from collections.abc import Iterator
from contextlib import nullcontext

from rbsample.cli.messages import say, warn
from rbsample.cli.session import Session, start_session
from rbsample.formats.wording import counted, duration, percent
from rbsample.output.files import display_name
from rbsample.output.plan import Plan
from rbsample.output.recorder import Recorder
from rbsample.output.tally import Tally
from rbsample.profile.model import LATE, TICKS, UNREADABLE_SAMPLES
from rbsample.sampling.command import SIGNAL_STATUS
from rbsample.sampling.sampler import Ending
from rbsample.ui.summary import LiveSummary


def record(args: argparse.Namespace, plan: Plan) -> int:
    requests: list[int] = []
    # Never restored: by default the signal would end us, even while we write.
    signal.signal(signal.SIGUSR1, lambda number, _: requests.append(number))
    with start_session(args, plan.rotate) as session:
        recorder = Recorder(plan, session.pid, (lambda _: None) if args.silent else say, warn)
        tally = Tally()
        try:
            _sample(args, plan, session, recorder, tally, requests)
            recorder.finish()
        except KeyboardInterrupt:
            warn("interrupted before the profile was written")
            _say_how_to_recover(recorder)
            return SIGNAL_STATUS + signal.SIGINT
        for line in _closing_lines(args, plan, session, recorder, tally):
            say(line)
        _say_how_to_recover(recorder)
        return session.exit_status() or int(recorder.has_failed)


def _sample(
    args: argparse.Namespace,
    plan: Plan,
    session: Session,
    recorder: Recorder,
    tally: Tally,
    requests: list[int],
) -> None:
    wants_summary = not args.silent and (not plan.rotate or sys.stderr.isatty())
    if not args.silent and not args.command:
        length = f" for {duration(round(args.duration * 1e9))}" if args.duration else ""
        say(f"Recording process {session.pid}{length}. Ctrl-C stops it.")
    with LiveSummary(sys.stderr, plan.rendering.selection) if wants_summary else nullcontext() as summary:
        for batch in session.sampler:
            recorder.add(batch)
            told = len(tally.notes)
            tally.add(batch)
            if plan.rotate:  # its end may be weeks away
                for note in tally.notes[told:]:
                    warn(note)
            if recorder.must_stop:
                session.sampler.stop()
            if requests:
                requests.clear()
                recorder.write_so_far()
            if summary:
                summary.add(batch)


def _closing_lines(
    args: argparse.Namespace, plan: Plan, session: Session, recorder: Recorder, tally: Tally
) -> Iterator[str]:
    if session.sampler.ending is Ending.TARGET_EXITED and not args.command:
        yield f"Process {session.pid} has exited."
    yield _rate_line(tally, args.rate)
    for name, number in sorted(tally.counters.items()):
        if number and name not in (TICKS, LATE, UNREADABLE_SAMPLES):
            yield f"  {number:,} {name}"
    if not plan.rotate:
        yield from (f"Note: {note}" for note in tally.notes)
        if not recorder.shows_samples:
            yield _why_empty(tally)
    yield from _what_was_written(plan, recorder)


def _rate_line(tally: Tally, asked: float) -> str:
    ticks, late = tally.counters[TICKS], tally.counters[LATE]
    late_share = f" ({percent(late, ticks + late)})" if late else ""
    return (
        f"Sampled {counted(ticks, 'time')} in {duration(round(tally.seconds * 1e9))}, at {tally.rate:.1f} Hz "
        f"of {asked:g}: {late:,} late{late_share}, {tally.counters[UNREADABLE_SAMPLES]:,} unreadable."
    )


def _why_empty(tally: Tally) -> str:
    if tally.counters[TICKS]:
        return "The profile is empty: no sample passes its mode and filters. The recording has them all."
    return "The profile is empty: it was over before the first sample. Try a higher --rate."


def _what_was_written(plan: Plan, recorder: Recorder) -> Iterator[str]:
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


def _say_how_to_recover(recorder: Recorder) -> None:
    if raw := recorder.unwritten_raw:
        say(f"What was recorded is kept. To write it: rbsample report -i {shlex.quote(raw)} -o FILE")
