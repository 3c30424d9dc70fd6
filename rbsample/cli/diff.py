"""`rbsample diff`: what changed between two recordings."""

import argparse
import sys

from rbsample.cli.options import add_min_width_option, add_selection_options, selection_from
from rbsample.cli.values import count
from rbsample.errors import UsageError
from rbsample.formats.registry import DEFAULT_FORMAT, format_of_path

_EXAMPLES = """\
examples:
  rbsample diff before.raw after.raw                 the methods whose share changed most
  rbsample diff before.raw after.raw -o diff.svg     and a red and blue flamegraph
  rbsample diff before.raw after.raw --app-only      with gems folded
"""


def add_parser(subparsers: "argparse._SubParsersAction[argparse.ArgumentParser]") -> None:
    parser = subparsers.add_parser(
        "diff",
        help="compare two recordings",
        description="Compare two raw recordings, rbspy raw files or files of collapsed stacks.",
        epilog=_EXAMPLES,
    )
    add = parser.add_argument
    add("before", metavar="BEFORE", help="a file, or - for standard input")
    add("after", metavar="AFTER", help="likewise")
    add("-o", "--output", metavar="FILE", help="also write a flamegraph of the changes, as SVG")
    add("--rows", type=count, default=20, metavar="N", help="how many methods to list (default: %(default)s)")
    add_min_width_option(add)
    add_selection_options(parser)
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> int:
    from rbsample.cli.reading import check_output, load_with_progress, require_samples
    from rbsample.formats.text.diff import diff_table
    from rbsample.formats.viewer import diff_flamegraph
    from rbsample.output.files import STANDARD_OUTPUT, replacing
    from rbsample.profile.analysis.comparison import Comparison
    from rbsample.profile.io.loading import STANDARD_INPUT, input_name

    paths = args.before, args.after
    selection = selection_from(args)
    if paths == (STANDARD_INPUT, STANDARD_INPUT):
        raise UsageError("only one of BEFORE and AFTER can be standard input")
    if args.output:
        if format_of_path(args.output) not in (None, DEFAULT_FORMAT):
            raise UsageError(
                f"diff -o writes an SVG flamegraph, which {args.output} is no name for", "Try: -o diff.svg"
            )
        check_output(args.output, paths)

    profiles = []
    for path in paths:
        profiles.append(load_with_progress([path], selection, keep_times=False))
        require_samples(profiles[-1], [path], selection)
    comparison = Comparison(*profiles)
    names = input_name(args.before), input_name(args.after)
    if args.output:
        with replacing(args.output) as out:
            diff_flamegraph.write(comparison, names, out, args.flame_min_width)
    table = "\n".join(diff_table(comparison, names, args.rows))
    print(table, file=sys.stderr if args.output == STANDARD_OUTPUT else sys.stdout)
    return 0
