"""`rbsample diff`: what changed between two recordings."""

import argparse
import sys
from contextlib import suppress
from typing import TYPE_CHECKING

from rbsample.cli.options import add_min_width_option, add_selection_options, selection_from
from rbsample.cli.values import count, number
from rbsample.errors import RecordingError, UsageError
from rbsample.formats.registry import DEFAULT_FORMAT, FORMATS, format_of_path
from rbsample.profile.modes import Mode

if TYPE_CHECKING:
    from rbsample.profile.analysis.diff.comparison import Measure
    from rbsample.profile.model import Profile

REGRESSION_STATUS = 3

_EXAMPLES = """\
examples:
  rbsample diff before.raw after.raw                 the methods whose share changed most
  rbsample diff before.raw after.raw --seconds       time, for two runs of a script or a suite
  rbsample diff before.raw after.raw --per-operation     time for each request or job, for a server
  rbsample diff before.raw after.raw --fail-over 10 -f markdown     for CI
  rbsample diff before.raw after.raw -o diff.svg     and a red and blue flamegraph
  rbsample diff before.raw after.raw --app-only      with gems folded
"""


def add_parser(subparsers: "argparse._SubParsersAction[argparse.ArgumentParser]") -> None:
    parser = subparsers.add_parser(
        "diff",
        help="compare two recordings",
        description="Compare two raw recordings, or two files of other profilers.",
        epilog=_EXAMPLES,
    )
    add = parser.add_argument
    add("before", metavar="BEFORE", help="a file, or - for standard input")
    add("after", metavar="AFTER", help="likewise")
    add(
        "-o",
        "--output",
        metavar="FILE",
        help="also write a flamegraph of the changes as SVG, or the report as .md",
    )
    add("-f", "--format", choices=("text", "markdown"), default="text", help="of the report (default: text)")
    measures = parser.add_mutually_exclusive_group().add_argument
    measures("--seconds", action="store_true", help="compare time, not shares of it")
    measures("--per-operation", action="store_true", help="compare the time for each request, job or test")
    add(
        "--fail-over",
        type=number("a percentage", 0, 1e9),
        metavar="PERCENT",
        help=f"exit with status {REGRESSION_STATUS} if time grew by more than this, beyond noise",
    )
    add("--rows", type=count, default=20, metavar="N", help="how many methods to list (default: %(default)s)")
    add_min_width_option(add)
    add_selection_options(parser)
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> int:
    from dataclasses import replace

    from rbsample.cli.reading import check_output, load_with_progress, require_samples
    from rbsample.formats.text.diff import DiffReport
    from rbsample.formats.viewer import diff_flamegraph
    from rbsample.output.files import STANDARD_OUTPUT, replacing
    from rbsample.profile.analysis.diff.comparison import Comparison
    from rbsample.profile.io.loading import STANDARD_INPUT, input_name

    paths = args.before, args.after
    selection = selection_from(args)
    if args.per_operation and not args.mode and selection.mode is Mode.ACTIVE:
        selection = replace(selection, mode=Mode.BUSY)  # a request's time includes all of its waits
    if paths == (STANDARD_INPUT, STANDARD_INPUT):
        raise UsageError("only one of BEFORE and AFTER can be standard input")
    markdown_file, svg_file = _outputs(args)
    if args.output:
        check_output(args.output, paths)

    profiles = []
    for path in paths:
        profiles.append(load_with_progress([path], selection, keep_times=False, keep_operations=True))
        require_samples(profiles[-1], [path], selection)
    names = input_name(args.before), input_name(args.after)
    comparison = Comparison(profiles[0], profiles[1], _measure(args, profiles, names))
    report = DiffReport(comparison, names, args.rows, selection.description, args.fail_over)
    if svg_file:
        with replacing(svg_file) as out:
            diff_flamegraph.write(comparison, names, out, args.flame_min_width, selection.description)
    if markdown_file:
        with replacing(markdown_file) as out:
            out.writelines(f"{line}\n".encode() for line in report.markdown())
    if markdown_file != STANDARD_OUTPUT:
        lines = report.markdown() if args.format == "markdown" and not markdown_file else report.text()
        # A reader that stops early, as `head` does, must not turn a regression into a success.
        with suppress(BrokenPipeError):
            print(
                "\n".join(lines), file=sys.stderr if svg_file == STANDARD_OUTPUT else sys.stdout, flush=True
            )
    return REGRESSION_STATUS if report.regressions else 0


def _outputs(args: argparse.Namespace) -> tuple[str | None, str | None]:
    """The files for Markdown and for the flamegraph."""
    format = format_of_path(args.output or "")
    if format is FORMATS["markdown"] or (format is None and args.format == "markdown"):
        return args.output, None
    if format not in (None, DEFAULT_FORMAT):
        raise UsageError(
            f"diff -o writes an SVG flamegraph or Markdown, which {args.output} is no name for",
            "Try: -o diff.svg, or -o diff.md",
        )
    return None, args.output


def _measure(args: argparse.Namespace, profiles: "list[Profile]", names: tuple[str, str]) -> "Measure":
    from rbsample.formats.wording import has_times
    from rbsample.profile.analysis.diff.comparison import Measure

    for profile, name in zip(profiles, names, strict=True):
        if args.per_operation and not profile.operations:
            raise RecordingError(f"{name} has no requests, jobs or tests", "Try --seconds.")
        if args.seconds and not has_times(profile):
            raise RecordingError(f"{name} has counts but no times", "Leave out --seconds to compare shares.")
    if args.per_operation:
        return Measure.PER_OPERATION
    # When one method gets faster, the shares of all others grow, and that must not fail a build.
    wants_time = args.seconds or args.fail_over is not None
    return Measure.SECONDS if wants_time and all(map(has_times, profiles)) else Measure.SHARE
