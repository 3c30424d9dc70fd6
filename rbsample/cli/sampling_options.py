"""The flags that say what to sample and how, shared by `record` and `top`."""

import argparse

from rbsample.cli import values
from rbsample.cli.target_options import add_command_argument, add_pid_option, add_stack_options
from rbsample.errors import UsageError
from rbsample.sampling.limits import MAX_RATE, MIN_RATE


def add_sampling_options(parser: argparse.ArgumentParser) -> None:
    target = parser.add_argument_group("what to sample")
    add_pid_option(target.add_argument)
    add_command_argument(target.add_argument)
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
    add_stack_options(how.add_argument)


def has_target(args: argparse.Namespace) -> bool:
    return args.pid is not None or bool(args.command)


def check_target(args: argparse.Namespace) -> None:
    if not has_target(args):
        raise UsageError("nothing to sample", "Give -p PID, or a command to run: -- ruby script.rb")
    if args.pid is not None and args.command:
        raise UsageError(
            f"both -p {args.pid} and the command {args.command[0]!r} were given", "Give only one."
        )
