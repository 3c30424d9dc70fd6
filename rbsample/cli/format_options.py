"""The flags that shape a format, which `record`, `report` and `diff` share."""

import argparse
from collections.abc import Callable

from rbsample.cli.values import number
from rbsample.formats.registry import FormatOptions
from rbsample.profile.modes import Mode


def add_format_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("flamegraph").add_argument
    add("--lines", action="store_true", help="draw a box for each line, not for each method")
    add_min_width_option(add)


def add_min_width_option(add_argument: Callable[..., object]) -> None:
    add_argument(
        "--flame-min-width",
        type=number("a percentage", 0, 100),
        default=FormatOptions().min_width,
        metavar="PERCENT",
        help="leave out boxes narrower than this share of the whole (default: %(default)s)",
    )


def format_options_from(args: argparse.Namespace, mode: Mode) -> FormatOptions:
    return FormatOptions(mode=mode, lines=args.lines, min_width=args.flame_min_width)
