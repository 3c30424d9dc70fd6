"""`rbsample top` at work: connects the screen to a recording, or to a sampler and its command."""

import argparse
import os
import time
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from rbsample.cli.messages import say
from rbsample.cli.reading import load_with_progress, require_samples
from rbsample.formats.registry import FORMATS, FormatOptions
from rbsample.output.files import replacing
from rbsample.output.names import default_pattern, writable_folder
from rbsample.profile.analysis.selection import EVERYTHING, Selection
from rbsample.profile.model import Profile
from rbsample.ui.top.app import Top
from rbsample.ui.top.command_output import CommandOutput
from rbsample.ui.top.history import PERIOD_SECONDS, LiveHistory, RecordedHistory
from rbsample.ui.top.loop import run_top

if TYPE_CHECKING:
    from rbsample.cli.session import Session


def browse(paths: list[str], selection: Selection) -> int:
    # Only the span is cut now; the keys can widen any other choice.
    span = replace(EVERYTHING, from_seconds=selection.from_seconds, to_seconds=selection.to_seconds)
    profile = load_with_progress(paths, span, keep_times=True)
    require_samples(profile, paths, span)
    saver = _Saver()
    top = Top(RecordedHistory(profile), selection, saver.save, ", ".join(map(os.path.basename, paths)))
    top.message = profile.notes[-1] if profile.notes else ""
    run_top(top)
    saver.report()
    return 0


def watch(args: argparse.Namespace, selection: Selection) -> int:
    from rbsample.cli.session import start_session

    with (
        CommandOutput() if args.command else nullcontext() as output,
        start_session(args, PERIOD_SECONDS, output.file if output else None) as session,
    ):
        saver = _Saver()
        top = Top(LiveHistory(selection), selection, saver.save, output=output)
        try:
            run_top(top, lambda: _poll(session, top))
        finally:
            if output:
                output.release()
        saver.report()
        return session.exit_status()


def _poll(session: "Session", top: Top) -> bool:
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


def _ending(session: "Session") -> str:
    from rbsample.sampling.sampler import Ending

    if session.command and (status := session.command.wait(0)) is not None:
        return f"EXITED {status}"
    return "EXITED" if session.sampler.ending is Ending.TARGET_EXITED else "FINISHED"


class _Saver:
    """Writes flamegraphs, and names them again once the screen is gone."""

    def __init__(self) -> None:
        self._paths: list[Path] = []

    def save(self, profile: Profile, options: FormatOptions) -> str:
        format = FORMATS["flamegraph"]
        path = writable_folder([Path()]) / (time.strftime(default_pattern()) + format.extension)
        with replacing(path) as file:
            format.write(profile, file, options)
        self._paths.append(path)
        return str(path)

    def report(self) -> None:
        for path in self._paths:
            say(f"Wrote flamegraph to {path}")
