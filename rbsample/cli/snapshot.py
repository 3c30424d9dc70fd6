"""`rbsample snapshot`: every thread's stack, once."""

import argparse

from rbsample.cli.messages import warn
from rbsample.cli.options import add_core_options, add_pid_option, add_stack_options, check_exe
from rbsample.errors import UsageError

_EXAMPLES = """\
examples:
  rbsample snapshot -p 1234                  what every thread is doing, and any deadlock
  rbsample snapshot -p 1234 --fibers --json  with parked fibers, for a program to read
  rbsample snapshot --core core.1234         the same from a core dump
"""


def add_parser(subparsers: "argparse._SubParsersAction[argparse.ArgumentParser]") -> None:
    parser = subparsers.add_parser(
        "snapshot",
        help="print the stack of every thread",
        description="Print the state and the stack of every thread of a process or a core dump.",
        epilog=_EXAMPLES,
    )
    source = parser.add_mutually_exclusive_group(required=True)
    add_pid_option(source.add_argument)
    add_core_options(source.add_argument, parser.add_argument)
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.add_argument("-c", "--on-cpu", action="store_true", help="only threads that are on a CPU")
    parser.add_argument(
        "--fibers", action="store_true", help="also parked fibers, found by scanning the heap"
    )
    add_stack_options(parser.add_argument)
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> int:
    from rbsample.formats.snapshot import snapshot_json, snapshot_text
    from rbsample.output.files import replacing
    from rbsample.sampling.snapshot import snapshot_core, snapshot_process

    check_exe(args)
    native = args.native or args.native_all
    if args.core is not None and native:
        raise UsageError("--native needs a running process.", "For the C stacks of a core dump, use gdb.")
    if args.core is not None and args.on_cpu:
        raise UsageError("--on-cpu needs a running process.", "A core dump doesn't say what was on a CPU.")
    if args.core is not None:
        snapshot = snapshot_core(args.core, args.exe, args.force_version, args.tag, args.fibers, warn)
    else:
        snapshot = snapshot_process(
            args.pid, args.force_version, args.tag, args.fibers, warn, native, args.native_all
        )
    if args.on_cpu:
        snapshot.threads = [thread for thread in snapshot.threads if thread.is_on_cpu]
    with replacing("-") as out:
        out.write((snapshot_json if args.json else snapshot_text)(snapshot).encode())
    return 0
