"""`rbsample top`: the full-screen view."""

from __future__ import annotations

import argparse
import os
import time
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

from rbsample.cli.messages import say
from rbsample.cli.options import (
    add_sampling_options,
    add_selection_options,
    has_target,
    live_selection_from,
    selection_from,
)
from rbsample.errors import AttachError, UsageError
from rbsample.formats.registry import FORMATS, FormatOptions
from rbsample.output.files import replacing

if TYPE_CHECKING:
    from rbsample.cli.session import Session
    from rbsample.profile.analysis.selection import Selection
    from rbsample.profile.model import Profile
    from rbsample.ui.top.app import Top

_EXAMPLES = """\
examples:
  rbsample top                                  the Rubies of this machine; Enter goes into one
  rbsample top -p 1234                          a running process; ? lists the keys, q quits
  rbsample top -p 1234 -s                       a server and its workers; e lists the requests
  rbsample top -- bundle exec rspec             a command; o shows its output
  rbsample top -i app.raw                       a recording
"""


def add_parser(subparsers: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    parser = subparsers.add_parser(
        "top",
        help="watch where the time goes, live or in a recording",
        description="Show the busiest methods on the whole screen, live or from a recording.",
        epilog=_EXAMPLES,
    )
    parser.add_argument(
        "-i",
        "--input",
        action="extend",
        nargs="+",
        metavar="FILE",
        help="browse a recording, an agent's folder or another profiler's file; several are merged",
    )
    add_sampling_options(parser)
    add_selection_options(parser)
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> int:
    if args.input and has_target(args):
        raise UsageError("-i browses a recording, so it can't go with -p or a command")
    selection = selection_from(args) if args.input else live_selection_from(args)
    if selection.operation and not args.input:
        raise UsageError("--operation needs a recording", "While top runs, press e to choose an operation.")

    from rbsample.ui.screen import require_terminal

    require_terminal()
    if args.input:
        return _browse(args.input, selection)
    return _watch(args, selection) if has_target(args) else _choose(args, selection)


def _choose(args: argparse.Namespace, selection: Selection) -> int:
    from rbsample.cli.session import allow_many_files
    from rbsample.sampling.host.selector import Selector
    from rbsample.sampling.host.survey import survey
    from rbsample.ui.top.rubies import RubyList

    allow_many_files()
    rubies = RubyList(lambda: survey(Selector(all=True)))
    signals: list[int] = []
    while not signals and (pid := rubies.choose()):
        args.pids = [pid]
        try:
            _watch(args, selection, signals.append)
        except AttachError as error:
            rubies.message = error.message
    return 0


def _browse(paths: list[str], selection: Selection) -> int:
    from dataclasses import replace

    from rbsample.cli.reading import load_with_progress, require_samples
    from rbsample.profile.analysis.selection import EVERYTHING
    from rbsample.ui.top.app import Top
    from rbsample.ui.top.history import RecordedHistory
    from rbsample.ui.top.loop import run_top

    # Only the span, the service and the instance are cut now; the keys can widen any other choice.
    cuts = ("from_seconds", "to_seconds", "from_unix_ns", "to_unix_ns", "service", "operation")
    span = replace(EVERYTHING, **{name: getattr(selection, name) for name in cuts})
    profile = load_with_progress(paths, span, keep_times=True)
    require_samples(profile, paths, span)
    saver = _Saver(is_private=False)
    top = Top(RecordedHistory(profile), selection, saver.save, ", ".join(map(os.path.basename, paths)))
    top.message = profile.notes[-1] if profile.notes else ""
    run_top(top)
    saver.report()
    return 0


def _watch(
    args: argparse.Namespace, selection: Selection, on_signal: Callable[[int], None] | None = None
) -> int:
    from rbsample.cli.session import start_session
    from rbsample.ui.top.app import Top
    from rbsample.ui.top.command_output import CommandOutput
    from rbsample.ui.top.history import PERIOD_SECONDS, LiveHistory
    from rbsample.ui.top.loop import run_top

    with (
        CommandOutput() if args.command else nullcontext() as output,
        start_session(args, PERIOD_SECONDS, output.file if output else None, is_live_view=True) as session,
    ):
        saver = _Saver(args.show_secrets)
        top = Top(LiveHistory(selection), selection, saver.save, output=output)
        try:
            run_top(top, lambda: _poll(session, top))
        finally:
            if output:
                output.release()
        saver.report()
        if on_signal and session.stop_signal:
            on_signal(session.stop_signal)
        return session.exit_status()


def _poll(session: Session, top: Top) -> bool:
    if session.stop_signal:
        top.has_quit = True
    is_news = False
    while not session.sampler.finished and (batch := session.sampler.next_batch(0)):
        top.add(batch)
        is_news = True
    if session.sampler.finished:
        before, top.status = top.status, _ending(session)
        if top.status != before and session.command and session.command.wait(0):
            top.show_output()  # it failed, and has probably said why
        # A command that outlives its sampling still prints.
        return top.status != before or (session.command is not None and session.command.wait(0) is None)
    return is_news


def _ending(session: Session) -> str:
    from rbsample.sampling.sampler import Ending

    if session.command and (status := session.command.wait(0)) is not None:
        return f"EXITED {status}"
    return "EXITED" if session.sampler.ending is Ending.TARGET_EXITED else "FINISHED"


class _Saver:
    """Writes flamegraphs, and names them again once the screen is gone."""

    def __init__(self, is_private: bool) -> None:
        self._is_private = is_private
        self._paths: list[Path] = []

    def save(self, profile: Profile, options: FormatOptions) -> str:
        from rbsample.output.cache import writable_folder
        from rbsample.output.names import default_pattern

        format = FORMATS["flamegraph"]
        path = writable_folder([Path()]) / (time.strftime(default_pattern()) + format.extension)
        with replacing(path, private=self._is_private) as file:
            format.write(profile, file, options)
        self._paths.append(path)
        return str(path)

    def report(self) -> None:
        for path in self._paths:
            say(f"Wrote flamegraph to {path}")
