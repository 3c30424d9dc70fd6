"""The entry point: picks a subcommand and turns errors into messages."""

import argparse
import sys
from collections.abc import Sequence

from rbsample import __version__
from rbsample.errors import RbsampleError, UsageError

# Each has add_parser(subparsers), which sets `run`, and leaves heavy imports to it so that --help is quick.
SUBCOMMANDS = ("record", "top", "snapshot", "report", "diff", "inspect")


def main(argv: Sequence[str] | None = None) -> int:
    from importlib import import_module, util

    parser = argparse.ArgumentParser(prog="rbsample", description="A sampling profiler for Ruby.")
    parser.add_argument("--version", action="version", version=f"rbsample {__version__}")
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    for name in SUBCOMMANDS:
        if util.find_spec(f"rbsample.cli.{name}"):
            import_module(f"rbsample.cli.{name}").add_parser(subparsers)
    args = parser.parse_args(argv)
    try:
        status: int = args.run(args)
    except RbsampleError as error:
        print(f"rbsample: {error}", file=sys.stderr)
        return 2 if isinstance(error, UsageError) else 1
    return status
