"""The flags that shape a format, which `record`, `report` and `diff` share."""

import argparse

from rbsample.errors import UsageError
from rbsample.formats.registry import FormatOptions
from rbsample.profile.modes import Mode


def add_format_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("flamegraph").add_argument
    add("--lines", action="store_true", help="draw a box for each line, not for each method")
    add(
        "--flame-min-width",
        type=float,
        default=FormatOptions().min_width,
        metavar="PERCENT",
        help="leave out boxes narrower than this share of the whole (default: %(default)s)",
    )


def format_options_from(args: argparse.Namespace, mode: Mode) -> FormatOptions:
    if not 0 <= args.flame_min_width <= 100:
        raise UsageError(f"--flame-min-width takes a percentage from 0 to 100, not {args.flame_min_width:g}")
    return FormatOptions(mode=mode, lines=args.lines, min_width=args.flame_min_width)
