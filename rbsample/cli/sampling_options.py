"""The flags that say what to sample and how, shared by `record` and `top`."""

import argparse

from rbsample.cli import values
from rbsample.errors import UsageError
from rbsample.sampling.limits import MAX_RATE, MIN_RATE


def add_sampling_options(parser: argparse.ArgumentParser) -> None:
    target = parser.add_argument_group("what to sample")
    target.add_argument("-p", "--pid", type=values.pid, help="a running Ruby process")
    target.add_argument("command", nargs="*", metavar="COMMAND", help="a command to run; put -- before it")
    target.add_argument(
        "-s", "--subprocesses", action="store_true", help="also every Ruby process that descends from it"
    )
    target.add_argument(
        "-n", "--no-drop-root", action="store_true", help="under sudo, run COMMAND as root and not as you"
    )

    how = parser.add_argument_group("how to sample")
    how.add_argument(
        "-r",
        "--rate",
        type=values.number("a rate", MIN_RATE, MAX_RATE),
        default=99,
        metavar="HZ",
        help="samples a second (default: 99)",
    )
    how.add_argument(
        "-d", "--duration", type=values.seconds(0.001), metavar="SECONDS", help="stop after so long"
    )
    how.add_argument(
        "--tag",
        action="append",
        default=[],
        metavar="KEY",
        help="label each sample with Thread.current[:KEY] or Fiber[:KEY]; may be repeated",
    )
    how.add_argument("--native", action="store_true", help="also show frames of C extensions and libraries")
    how.add_argument("--native-all", action="store_true", help="--native, with the interpreter's own frames")
    how.add_argument(
        "--force-version", type=values.ruby_version, metavar="VERSION", help="read it as this version of Ruby"
    )
    how.add_argument("--nonblocking", action="store_true", help="no effect: the process is never paused")


def has_target(args: argparse.Namespace) -> bool:
    return args.pid is not None or bool(args.command)


def check_target(args: argparse.Namespace) -> None:
    if not has_target(args):
        raise UsageError("nothing to sample", "Give -p PID, or a command to run: -- ruby script.rb")
    if args.pid is not None and args.command:
        raise UsageError(
            f"both -p {args.pid} and the command {args.command[0]!r} were given", "Give only one."
        )
