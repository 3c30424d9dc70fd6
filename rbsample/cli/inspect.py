"""`rbsample inspect`: what attaching finds, and how."""

import argparse

from rbsample.cli.messages import warn
from rbsample.cli.options import (
    add_command_argument,
    add_core_options,
    add_secrets_option,
    add_version_option,
    check_exe,
)
from rbsample.cli.selectors import add_selector_options, has_selector, only_pid
from rbsample.errors import AttachError, UsageError

_EXAMPLES = """\
examples:
  rbsample inspect -p 1234                what to put in a bug report
  rbsample inspect --core core.1234       the same from a core dump
  rbsample inspect -- ruby -e 'sleep 1'   the same for a Ruby that it starts
"""


def add_parser(subparsers: "argparse._SubParsersAction[argparse.ArgumentParser]") -> None:
    parser = subparsers.add_parser(
        "inspect",
        help="say what was found in a process, and how",
        description="Print a Ruby's version, binary and layout, how each address was found, and every check.",
        epilog=_EXAMPLES,
    )
    add = parser.add_argument
    add_selector_options(parser)
    add_core_options(add, add)
    add_command_argument(add)
    add_version_option(add)
    add_secrets_option(add)
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> int:
    from rbsample.sampling.processes.command import Command, CommandError

    if [has_selector(args), args.core is not None, bool(args.command)].count(True) != 1:
        raise UsageError("inspect takes one target", "Give -p PID, --core FILE, or a command after --.")
    check_exe(args)
    if not args.command:
        _inspect(args, only_pid(args, "inspect") or 0)
        return 0
    try:
        command = Command(args.command)
    except CommandError as error:
        warn(error)
        return error.status
    try:
        _inspect(args, command.pid)
    except AttachError as error:
        warn(error)  # now, because the command may run on for long
        return command.wait() or 1
    return command.wait() or 0


def _inspect(args: argparse.Namespace, pid: int) -> None:
    from rbsample._core import choose_core
    from rbsample.ruby.attach.description import describe_findings, describe_refusal, describe_target
    from rbsample.ruby.attach.discovery import LayoutRefused, attach
    from rbsample.sampling.processes.attaching import attach_patiently
    from rbsample.target.coredump.file import CoreFile
    from rbsample.target.process import LiveProcess

    with LiveProcess(pid) if args.core is None else CoreFile(args.core, args.exe) as target:
        try:
            if isinstance(target, LiveProcess):
                vm = attach_patiently(target, args.force_version, warn, await_ruby=bool(args.command))
            else:
                vm = attach(target, args.force_version, warn)
        except LayoutRefused as refusal:
            print(describe_target(target), describe_refusal(refusal.closest), sep="\n", flush=True)
            raise
        print(describe_target(target), describe_findings(vm.findings), sep="\n")
        print(f"rbsample reads it with its {choose_core().description}.", flush=True)
