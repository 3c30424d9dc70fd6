"""The flags that say how to read a target, which `record`, `top`, `snapshot` and `inspect` share."""

import argparse
from collections.abc import Callable

from rbsample.cli import values
from rbsample.errors import UsageError

AddArgument = Callable[..., object]


def add_pid_option(add: AddArgument) -> None:
    add("-p", "--pid", type=values.pid, help="a running Ruby process")


def add_command_argument(add: AddArgument) -> None:
    add("command", nargs="*", metavar="COMMAND", help="a command to run; put -- before it")


def add_core_options(add_core: AddArgument, add_exe: AddArgument) -> None:
    add_core("--core", metavar="FILE", help="a core dump of one")
    add_exe("--exe", metavar="FILE", help="with --core: its ruby or libruby, if that has moved")


def add_version_option(add: AddArgument) -> None:
    add(
        "--force-version", type=values.ruby_version, metavar="VERSION", help="read it as this version of Ruby"
    )


def add_stack_options(add: AddArgument) -> None:
    add(
        "--tag",
        action="append",
        default=[],
        metavar="KEY",
        help="label each stack with Thread.current[:KEY] or Fiber[:KEY]; may be repeated",
    )
    add("--native", action="store_true", help="also show frames of C extensions and libraries")
    add("--native-all", action="store_true", help="--native, with the interpreter's own frames")
    add_version_option(add)
    add("--nonblocking", action="store_true", help="no effect: the process is never paused")


def check_exe(args: argparse.Namespace) -> None:
    if args.core is None and args.exe is not None:
        raise UsageError("--exe goes with --core.", "A running process needs only -p.")
