"""`rbsample diff`: what changed between two recordings."""

import argparse
import sys
import time
from contextlib import suppress
from typing import TYPE_CHECKING

from rbsample.cli.options import add_min_width_option, add_selection_options, selection_from
from rbsample.cli.values import count, number
from rbsample.errors import RecordingError, UsageError
from rbsample.formats.registry import DEFAULT_FORMAT, FORMATS, format_of_path
from rbsample.profile.modes import Mode
from rbsample.profile.text import clock_time

if TYPE_CHECKING:
    from rbsample.profile.analysis.diff.comparison import Measure
    from rbsample.profile.analysis.selection import Selection
    from rbsample.profile.model import Profile

REGRESSION_STATUS = 3

_EXAMPLES = """\
examples:
  rbsample diff before.raw after.raw                 the operations, lines and methods that changed
  rbsample diff before.raw after.raw --seconds       time, for two runs of a script or a suite
  rbsample diff before.raw after.raw --shares        shares of the time, whatever was served
  rbsample diff before.raw after.raw --fail-over 10 -f markdown     for CI
  rbsample diff before.raw after.raw -o diff.svg     and a red and blue flamegraph
  rbsample diff before.raw after.raw --app-only      with gems folded
  rbsample diff -i /var/lib/rbsample --service shop-puma --from 14:05     before and after a deploy
"""


def add_parser(subparsers: "argparse._SubParsersAction[argparse.ArgumentParser]") -> None:
    parser = subparsers.add_parser(
        "diff",
        help="compare two recordings",
        description="Compare two raw recordings, or two files of other profilers.",
        epilog=_EXAMPLES,
    )
    add = parser.add_argument
    add("before", nargs="?", metavar="BEFORE", help="a file, a folder, or - for standard input")
    add("after", nargs="?", metavar="AFTER", help="likewise")
    add(
        "-i",
        "--input",
        action="extend",
        nargs="+",
        metavar="FILE",
        help="in their place, an agent's folder: compare --from to --to with as long a time just before",
    )
    add(
        "-o",
        "--output",
        metavar="FILE",
        help="also write a flamegraph of the changes as SVG, or the report as .md",
    )
    add("-f", "--format", choices=("text", "markdown"), default="text", help="of the report (default: text)")
    measures = parser.add_mutually_exclusive_group().add_argument
    measures(
        "--per-operation",
        action="store_true",
        help="compare the time for each request, job or test (default if both served requests or jobs)",
    )
    measures("--seconds", action="store_true", help="compare time (default if both ran tests)")
    measures("--shares", action="store_true", help="compare shares of the time (default otherwise)")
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
    from rbsample.profile.analysis.diff.comparison import Comparison, Measure
    from rbsample.profile.analysis.runs import kept
    from rbsample.profile.io.loading import STANDARD_INPUT, input_name

    is_over_time = args.input is not None
    if (args.before is not None) if is_over_time else (args.after is None):
        raise UsageError("diff takes either BEFORE and AFTER, or -i DIR --from TIME")
    inputs = [args.input, args.input] if is_over_time else [[args.before], [args.after]]
    paths = args.input = [*inputs[0], *inputs[1]]
    selection = selection_from(args)
    # A request's time includes all of its waits, and only the files tell whether they hold requests.
    may_count_waits = not (args.seconds or args.shares or args.mode) and selection.mode is Mode.ACTIVE
    loaded = replace(selection, mode=Mode.WALL) if may_count_waits else selection
    if paths.count(STANDARD_INPUT) > 1:
        raise UsageError("only one of BEFORE and AFTER can be standard input")
    markdown_file, svg_file = _outputs(args)
    if args.output:
        check_output(args.output, paths)

    sides = _before_and_after(loaded) if is_over_time else (loaded, loaded)
    profiles = [
        load_with_progress(files, side, keep_times=False, keep_operations=True)
        for files, side in zip(inputs, sides, strict=True)
    ]
    before, after = map(_span_of, profiles) if is_over_time else map(input_name, paths)
    names = before, after
    measure = _measure(args, profiles, names)
    if may_count_waits and measure is Measure.PER_OPERATION:
        selection = replace(selection, mode=Mode.BUSY)
    for files, profile in zip(inputs, profiles, strict=True):
        profile.runs = kept(profile.runs, selection.mode.mask(profile.runs))
        require_samples(profile, files, selection)
    comparison = Comparison(profiles[0], profiles[1], measure)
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


def _before_and_after(selection: "Selection") -> "tuple[Selection, Selection]":
    from dataclasses import replace

    if not (start_ns := selection.from_unix_ns) or selection.to_seconds is not None:
        raise UsageError(
            "diff -i needs the time of the change, by the clock",
            "For example: --from 14:05, or --from '10m ago'",
        )
    after = replace(selection, to_unix_ns=selection.to_unix_ns or time.time_ns())
    earlier_ns = max(2 * start_ns - (after.to_unix_ns or 0), 1)
    return replace(selection, from_unix_ns=earlier_ns, to_unix_ns=start_ns), after


def _span_of(profile: "Profile") -> str:
    start_ns = profile.header.start_unix_ns
    start, end = clock_time(start_ns), clock_time(start_ns + profile.duration_ns)
    return f"{start} to {end.removeprefix(start[: start.index(' ') + 1])}"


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
    from rbsample.profile.analysis.diff.mix import common_mix
    from rbsample.profile.operations import JOB, REQUEST, TEST

    for profile, name in zip(profiles, names, strict=True):
        if args.per_operation and not profile.operations:
            raise RecordingError(f"{name} has no requests, jobs or tests", "Try --seconds.")
        if args.seconds and not has_times(profile):
            raise RecordingError(f"{name} has counts but no times", "Leave out --seconds to compare shares.")
    if args.per_operation and not common_mix(*profiles):
        raise RecordingError(f"no request or job is in both {names[0]} and {names[1]}", "Try --shares.")
    if args.shares:
        return Measure.SHARE
    old, new = ({(each.kind, each.label) for each in profile.operations.values()} for profile in profiles)
    ran_tests = all(any(kind == TEST for kind, _ in side) for side in (old, new))
    served = any(kind in (REQUEST, JOB) for kind, _ in old & new)
    if args.per_operation or (served and not ran_tests and not args.seconds):
        return Measure.PER_OPERATION
    # When one method gets faster, the shares of all others grow, and that must not fail a build.
    wants_time = args.seconds or ran_tests or args.fail_over is not None
    return Measure.SECONDS if wants_time and all(map(has_times, profiles)) else Measure.SHARE
