"""`rbsample record`: sample a process or a command, and write its profile."""

from __future__ import annotations

import argparse
import os
import shlex
import signal
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, nullcontext
from typing import TYPE_CHECKING, Any

from rbsample.cli import values
from rbsample.cli.messages import say, warn
from rbsample.cli.options import (
    add_format_options,
    add_sampling_options,
    add_selection_options,
    check_target,
    format_options_from,
    selection_from,
)
from rbsample.errors import OutputError, UsageError
from rbsample.formats.registry import (
    DEFAULT_FORMAT,
    FORMATS,
    Format,
    find_format,
    format_named,
    format_of_path,
)
from rbsample.output.files import STANDARD_OUTPUT, display_name

if TYPE_CHECKING:
    from rbsample.cli.session import Session
    from rbsample.output.plan import Plan
    from rbsample.output.pyroscope import Pyroscope
    from rbsample.output.raw import RawFile
    from rbsample.output.recorder import Recorder
    from rbsample.output.totals import Totals
    from rbsample.profile.model import Batch

_UPLOAD_PERIOD_SECONDS = 10
_MAX_HELD_BACK = 120  # batches
_LETTERS = "In `record`, -f is the file and -o is the format. In `report` it is the other way round."

_DESCRIPTION = """\
Sample a Ruby and write its profile. Recording ends on Ctrl-C, after --duration, or when the
process exits. SIGUSR1 writes the profile so far. Other signals are passed on to a COMMAND,
which is recorded until it ends."""

_EXAMPLES = """\
examples:
  rbsample record -- ruby script.rb                 a flamegraph of a script
  rbsample record -p 1234 -s -d 30 -f app.html      a server and its workers, for 30 seconds
  rbsample record --match sidekiq -d 60             every Sidekiq, across restarts
  rbsample record -p 1234 --mode wall --by-thread   where every thread spends its time, waits included
  rbsample record -p 1234 --rotate 60 --keep 60 -f 'app-%H%M.svg'
                                                    a flamegraph a minute, for the last hour
  rbsample record -p 1234 --upload http://localhost:4040 --service shop
                                                    send profiles to Grafana Pyroscope
"""


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "record",
        help="sample a process or a command and write its profile",
        usage="%(prog)s [options] (-p PID | --match REGEX | ... | -- COMMAND...)",
        description=_DESCRIPTION,
        epilog=_EXAMPLES,
    )
    parser.set_defaults(run=run)
    add_sampling_options(parser)

    add = parser.add_argument_group("output").add_argument
    add("-f", "--file", help="where to write the profile; - is standard output (default: a new file here)")
    add(
        "-o",
        "--format",
        help=f"{', '.join(FORMATS)} (default: by FILE's extension, or {DEFAULT_FORMAT.name})",
    )
    add("--raw-file", metavar="FILE", help="where to keep the recording (default: in ~/.cache/rbsample)")
    add("--silent", action="store_true", help="show no summary")

    add = parser.add_argument_group("continuous profiling").add_argument
    add(
        "--rotate",
        type=values.seconds(1),
        metavar="SECONDS",
        help="write a profile for each period; file names may hold %%Y %%m %%d %%H %%M %%S",
    )
    add("--keep", type=values.count, metavar="N", help="delete all but the newest N of those files")
    add(
        "--upload",
        metavar="URL",
        help=f"send each period (default: {_UPLOAD_PERIOD_SECONDS} s) to this Grafana Pyroscope, with the "
        "credentials in PYROSCOPE_BASIC_AUTH_USER, PYROSCOPE_BASIC_AUTH_PASSWORD and PYROSCOPE_TENANT_ID",
    )
    add("--service", metavar="NAME", help="the name to upload under")
    add(
        "--label",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="a label for uploads; may be repeated",
    )

    add_selection_options(parser)
    add_format_options(parser)


def run(args: argparse.Namespace) -> int:
    recording = _Recording(args)
    signal.signal(signal.SIGUSR1, recording.on_sigusr1)
    try:
        return recording.run()
    finally:
        signal.signal(signal.SIGUSR1, signal.SIG_IGN)  # as it exits, Python would make it fatal again


def _plan(args: argparse.Namespace) -> Plan:
    """Checks the flags against each other."""
    from rbsample.output.plan import plan_once, plan_rotation
    from rbsample.output.rendering import Rendering
    from rbsample.profile.operations import OPERATION_TAG, QUERY_TAG, WAITS_ON_TAG

    check_target(args)
    selection = selection_from(args)
    for key in (*selection.by_tag, *(key for key, _ in selection.where)):
        if key not in (*args.tag, OPERATION_TAG, QUERY_TAG, WAITS_ON_TAG):
            raise UsageError(f"the tag {key!r} would not be recorded", f"Add --tag {key}.")
    rendering = Rendering(
        _format(args),
        format_options_from(args, selection.mode),
        selection,
        tuple(args.tag),
        args.show_secrets,
    )
    _refuse_bytes_on_a_terminal(args, rendering.format)
    server = _server(args)
    rotate = args.rotate or (_UPLOAD_PERIOD_SECONDS if server else None)
    if rotate is None:
        if args.keep:
            raise UsageError("--keep needs --rotate")
        return plan_once(rendering, args.file, args.raw_file)
    wants_files = server is None or args.format is not None or (args.keep and args.raw_file is None)
    return plan_rotation(
        rendering,
        args.file,
        args.raw_file,
        rotate=rotate,
        keep=args.keep,
        server=server,
        wants_files=bool(wants_files),
    )


def _format(args: argparse.Namespace) -> Format:
    if args.format is not None and not find_format(args.format) and _looks_like_a_file(args.format):
        raise UsageError(f"-o takes a format, and {args.format!r} looks like a file", _LETTERS)
    if args.format is None and args.file is not None and find_format(args.file):
        advice = f"{_LETTERS} For a file of that name, write ./{args.file}."
        raise UsageError(f"-f takes a file, and {args.file!r} is a format", advice)
    if args.format is not None:
        return format_named(args.format)
    return format_of_path(args.file or "") or DEFAULT_FORMAT


def _looks_like_a_file(text: str) -> bool:
    return "." in text or "/" in text or text == STANDARD_OUTPUT


def _refuse_bytes_on_a_terminal(args: argparse.Namespace, format: Format) -> None:
    if os.isatty(1) and (
        args.raw_file == STANDARD_OUTPUT or (args.file == STANDARD_OUTPUT and format.binary)
    ):
        raise UsageError(
            "that output is binary, and standard output is a terminal", "Name a file, or redirect it."
        )


def _server(args: argparse.Namespace) -> Pyroscope | None:
    from rbsample.output.pyroscope import Pyroscope, check_label_name

    if args.upload is None:
        if args.service or args.label:
            raise UsageError("--service and --label need --upload URL")
        return None
    if args.service is None:
        raise UsageError("--upload needs --service NAME")
    for key in args.tag:
        check_label_name(key)
    return Pyroscope(args.upload, args.service, args.label, os.environ)


class _Recording:
    """Passes the sampler's batches on to the recorder and the live summary."""

    def __init__(self, args: argparse.Namespace) -> None:
        self._args = args
        self._wants_profile_so_far = False
        self._session: Session | None = None
        self._stalled_streams: set[str] = set()

    def run(self) -> int:
        from rbsample.cli.session import TooBrief
        from rbsample.output.totals import Totals

        self._plan = _plan(self._args)
        self._totals = Totals()
        with ExitStack() as locks:
            locks.enter_context(self._plan.lock())
            try:
                return self._run_session(locks)
            except TooBrief:
                return self._write_empty_profile()

    def on_sigusr1(self, _number: int, _frame: object) -> None:
        self._wants_profile_so_far = True

    def _run_session(self, locks: ExitStack) -> int:
        from rbsample.cli.session import start_session
        from rbsample.sampling.processes.command import SIGNAL_STATUS

        with start_session(self._args, self._plan.rotate) as session:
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
        from rbsample.profile.model import Batch, Header

        self._session = None
        recorder = self._new_recorder(None)
        recorder.add(Batch(header=Header(time.time_ns(), round(1e9 / self._args.rate))))
        recorder.finish()
        for line in _written_lines(self._plan, recorder, self._totals):
            say(line)
        return int(recorder.has_failed)

    def _new_recorder(self, pid: int | None) -> Recorder:
        from rbsample.output.recorder import Recorder

        return Recorder(self._plan, pid, say, self._say_unless_silent, warn, self._on_stall)

    def _record(self, session: Session, recorder: Recorder) -> None:
        from rbsample.formats.wording import duration

        args = self._args
        if not args.command:
            length = f" for {duration(round(args.duration * 1e9))}" if args.duration else ""
            subject = f"process {session.pid}" if session.pid else f"the Rubies of {session.selector}"
            self._say_unless_silent(f"Recording {subject}{length}. Ctrl-C stops it.")
            if session.has_waited:
                self._say_unless_silent("There is none yet. Waiting for one.")
        try:
            self._pass_batches_on(session, recorder)
        except Exception:
            if self._totals.seconds:  # whatever stopped the sampler, what it took is good
                self._finish(session, recorder)
            raise
        self._finish(session, recorder)

    def _pass_batches_on(self, session: Session, recorder: Recorder) -> None:
        from rbsample.ui.summary import LiveSummary

        plan, totals = self._plan, self._totals
        wants_summary = not self._args.silent and (not plan.rotate or sys.stderr.isatty())
        with LiveSummary(sys.stderr, plan.rendering.selection) if wants_summary else nullcontext() as summary:
            for batch in _once_ruby_is_seen(session.sampler):
                recorder.add(batch)
                new_notes = totals.add(batch)
                if plan.rotate:  # its end may be weeks away
                    for note in new_notes:
                        say(f"Note: {note}")
                if recorder.must_stop:
                    session.give_up()
                if self._wants_profile_so_far:
                    self._wants_profile_so_far = False
                    recorder.write_so_far()
                if summary:
                    summary.add(batch)

    def _finish(self, session: Session, recorder: Recorder) -> None:
        from rbsample.sampling.sampler import Ending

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
        from rbsample.cli.session import GRACE_SECONDS

        if seconds < GRACE_SECONDS:
            return
        if self._session and self._session.must_exit:
            raise OutputError(f"can't write {name}: nothing is reading it")
        if name not in self._stalled_streams and name != display_name(STANDARD_OUTPUT):  # that may be a pager
            self._stalled_streams.add(name)
            say(f"Waiting for a program to read {name}.")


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


def _written_lines(plan: Plan, recorder: Recorder, totals: Totals) -> Iterator[str]:
    from rbsample.formats.wording import counted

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
