"""`rbsample report`: recordings in, one format out."""

import argparse
import os
import sys

from rbsample.cli.messages import warn
from rbsample.cli.options import (
    add_format_options,
    add_selection_options,
    format_options_from,
    selection_from,
)
from rbsample.errors import UsageError
from rbsample.formats.registry import (
    DEFAULT_FORMAT,
    FORMATS,
    Format,
    find_format,
    format_named,
    format_of_path,
)
from rbsample.profile.modes import Mode

_EXAMPLES = """\
examples:
  rbsample report -i app.raw -o app.svg                 a flamegraph
  rbsample report -i app.raw -f operations              the slowest requests, jobs and tests
  rbsample report -i app.raw -f summary --blame --rows 20    the app's costliest lines
  rbsample report -i app.raw -o app.md                  a report to paste into a ticket
  rbsample report -i app.raw -o app.html --from 10 --to 20
  rbsample report -i /var/lib/rbsample --service shop-puma --from '10m ago' -o shop.html
  rbsample report -i a.raw -i b.raw -o both.pb.gz       two recordings as one pprof file
"""
_LETTERS = "In `report`, as in rbspy, -f is the format and -o the file; in `record` it is the reverse."


def add_parser(subparsers: "argparse._SubParsersAction[argparse.ArgumentParser]") -> None:
    parser = subparsers.add_parser(
        "report",
        help="turn recordings into a flamegraph or another format",
        description="Turn raw recordings, or the files of other profilers, into any format.",
        epilog=_EXAMPLES,
    )
    parser.add_argument(
        "-i",
        "--input",
        action="extend",
        nargs="+",
        required=True,
        metavar="FILE",
        help="a file, an agent's folder, or - for standard input; several are merged",
    )
    parser.add_argument(
        "-f",
        "--format",
        help=f"{', '.join(FORMATS)} (default: by the extension of -o, else {DEFAULT_FORMAT.name})",
    )
    parser.add_argument("-o", "--output", default="-", metavar="FILE", help="default: standard output")
    add_format_options(parser)
    add_selection_options(parser)
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> int:
    from dataclasses import replace

    from rbsample.cli.reading import check_output, load_with_progress, progress_bar, require_samples
    from rbsample.formats.advice import advice_on
    from rbsample.output.files import STANDARD_OUTPUT, is_stream, replacing

    format = _format(args.format, args.output)
    selection = selection_from(args)
    options = format_options_from(args, selection.mode)
    check_output(args.output, args.input)
    to_terminal = args.output == STANDARD_OUTPUT and sys.stdout.isatty()
    if to_terminal and format.binary:
        raise UsageError(f"{format.name} is binary", f"Write it to a file: -o profile{format.extension}")

    profile = load_with_progress(args.input, format.selection(selection), format.needs_times)
    # Some formats look at every thread unless told otherwise, so the default mode is no reason to refuse.
    sees_all = format.needs_whole_stacks and selection.mode is Mode.ACTIVE
    shown = replace(selection, mode=Mode.WALL) if sees_all else selection
    require_samples(profile, args.input, shown)
    for line in advice_on(profile, shown.mode):
        warn(line)
    if format.needs_sources and options.source:
        from rbsample.output.sources import RecordedFiles, add_sources

        add_sources(profile, RecordedFiles())
    if services := sorted({process.service for process in profile.processes.values()} - {""}):
        options = options._replace(title=", ".join(services))
    elif not any(process.command for process in profile.processes.values()):
        options = options._replace(
            title=", ".join(os.path.basename(name) for name in args.input if name != "-")
        )
    # What reads a pipe may be printing on the terminal, where a bar would be in its way.
    with progress_bar(f"Writing {format.name}", not is_stream(args.output)), replacing(args.output) as out:
        format.write(profile, out, options)
    return 0


def _format(name: str | None, output: str) -> Format:
    if find_format(output) and not (name and find_format(name)):
        advice = f"{_LETTERS}\nTry: -f {output}" + (f" -o {name}" if name else "")
        raise UsageError(f"-o takes the file to write, and {output} is a format", advice)
    if name is None:
        return format_of_path(output) or DEFAULT_FORMAT
    if not find_format(name) and ("." in name or "/" in name):
        raise UsageError(f"-f takes a format, and {name} looks like a file", f"{_LETTERS}\nTry: -o {name}")
    return format_named(name)
