"""`rbsample record`: sample a process or a command, and write its profile."""

from __future__ import annotations

import argparse
import os
import socket
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rbsample.cli import values
from rbsample.cli.options import (
    add_format_options,
    add_sampling_options,
    add_selection_options,
    add_upload_options,
    check_target,
    format_options_from,
    live_selection_from,
)
from rbsample.cli.selectors import selector_from
from rbsample.errors import UsageError
from rbsample.formats.registry import (
    DEFAULT_FORMAT,
    FORMATS,
    Format,
    find_format,
    format_named,
    format_of_path,
)
from rbsample.output.files import STANDARD_OUTPUT

if TYPE_CHECKING:
    from rbsample.output.plan import Plan
    from rbsample.output.pyroscope import Pyroscope

_UPLOAD_PERIOD_SECONDS = 10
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
        help=f"write a profile for each period (with --upload, {_UPLOAD_PERIOD_SECONDS} s by default); "
        "file names may hold %%Y %%m %%d %%H %%M %%S",
    )
    add("--keep", type=values.count, metavar="N", help="delete all but the newest N of those files")
    add_upload_options(add, "the name to upload under; with a selector, by default each process's own")
    add(
        "--slow",
        type=values.seconds(0.001),
        metavar="SECONDS",
        help="save a report in incidents/ when an operation lasts longer, or a process deadlocks or dies",
    )

    add_selection_options(parser, reads_files=False)
    add_format_options(parser)


def run(args: argparse.Namespace) -> int:
    from dataclasses import replace

    from rbsample.cli.recording import Recording

    plan = _plan(args)
    if args.slow:
        if args.no_operations:
            raise UsageError("--slow times operations, so it can't go with --no-operations")
        plan = replace(plan, incidents=Path("incidents"))
    return Recording(args, plan).run()


def _plan(args: argparse.Namespace) -> Plan:
    """Checks the flags against each other."""
    from rbsample.output.plan import plan_once, plan_rotation
    from rbsample.output.rendering import Rendering
    from rbsample.profile.operations import OPERATION_TAG, SAMPLED_TAGS

    check_target(args)
    selection = live_selection_from(args)
    for key in (*selection.by_tag, *(key for key, _ in selection.where)):
        if key not in (*args.tag, OPERATION_TAG, *SAMPLED_TAGS):
            raise UsageError(f"the tag {key!r} would not be recorded", f"Add --tag {key}.")
    rendering = Rendering(
        _format(args),
        format_options_from(args, selection.mode),
        selection,
        tuple(args.tag),
        args.show_secrets,
        host=socket.gethostname() if args.service is None else "",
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
    if args.service is None and not selector_from(args).searches:
        raise UsageError("--upload needs --service NAME")
    for key in args.tag:
        check_label_name(key)
    return Pyroscope(args.upload, args.service, args.label, os.environ)
