"""`rbsample snapshot`: every thread's stack, once."""

import argparse
from typing import TYPE_CHECKING

from rbsample.cli import values
from rbsample.cli.messages import warn
from rbsample.cli.options import add_core_options, add_stack_options, check_exe
from rbsample.cli.selectors import add_selector_options, check_one_source, chosen_pids, selector_from
from rbsample.errors import UsageError

if TYPE_CHECKING:
    from rbsample.profile.snapshot import Snapshot

_EXAMPLES = """\
examples:
  rbsample snapshot -p 1234                  what every thread is doing, and any deadlock
  rbsample snapshot -p 1234 -s --app-only    a server and its workers, without the frames of gems
  rbsample snapshot --match sidekiq          every Sidekiq
  rbsample snapshot -p 1234 -d 5             which threads do not move in five seconds
  rbsample snapshot -p 1234 --locals         with each frame's variables
  rbsample snapshot -p 1234 --json           for a program to read
  rbsample snapshot --core core.1234         the same from a core dump
"""


def add_parser(subparsers: "argparse._SubParsersAction[argparse.ArgumentParser]") -> None:
    parser = subparsers.add_parser(
        "snapshot",
        help="print the stack of every thread",
        description="Print what every thread of a process or a core dump works on, what it waits on, "
        "and its stack.",
        epilog=_EXAMPLES,
    )
    add_selector_options(parser)
    add = parser.add_argument
    add_core_options(add, add)
    add("-s", "--subprocesses", action="store_true", help="also every Ruby process that descends from it")
    add(
        "-d",
        "--duration",
        type=values.seconds(0.001),
        metavar="SECONDS",
        help="watch for so long, and mark the threads that did not move",
    )
    add(
        "--thread",
        action="append",
        default=[],
        metavar="NAME",
        help="only threads with this name (* and ? match), number or OS thread id; may be repeated",
    )
    add("--app-only", action="store_true", help="fold each run of gem and stdlib frames into one line")
    add("--locals", action="store_true", help="show each frame's arguments, local variables and self")
    add("--json", action="store_true", help="print JSON")
    add("-c", "--on-cpu", action="store_true", help="only threads that are on a CPU")
    add("--fibers", action="store_true", help="also parked fibers that no scheduler has; scans the heap")
    add_stack_options(parser.add_argument)
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> int:
    from rbsample.formats.snapshot import View, snapshot_json, snapshot_text
    from rbsample.output.files import replacing

    _check(args)
    snapshots = _take(args)
    view = View(tuple(args.thread), args.on_cpu, args.app_only)
    if args.thread and not any(map(view.threads_of, snapshots)):
        raise UsageError(
            f"no thread matches --thread {' or '.join(args.thread)}",
            "Give a thread's name, number or tid, as a snapshot without --thread shows them.",
        )
    if args.json:
        selector = selector_from(args)
        may_be_several = args.subprocesses or selector.searches or len(selector.pids) > 1
        text = snapshot_json(snapshots if may_be_several else snapshots[0], view)
    else:
        text = "\n".join(snapshot_text(snapshot, view) for snapshot in snapshots)
    with replacing("-", private=args.show_secrets) as out:
        out.write(text.encode())
    return 0


def _check(args: argparse.Namespace) -> None:
    check_one_source(args, "snapshot")
    check_exe(args)
    if args.core is None:
        return
    for is_given, flag, hint in (
        (args.native or args.native_all, "--native", "For the C stacks of a core dump, use gdb."),
        (args.on_cpu, "--on-cpu", "A core dump doesn't say what was on a CPU."),
        (args.subprocesses, "--subprocesses", "A core dump holds one process."),
        (args.duration, "--duration", "A core dump holds one moment."),
    ):
        if is_given:
            raise UsageError(f"{flag} needs a running process.", hint)


def _take(args: argparse.Namespace) -> "list[Snapshot]":
    from rbsample.operations.details import Details
    from rbsample.sampling.snapshots.process import snapshot_core, snapshot_vm
    from rbsample.sampling.snapshots.tree import snapshot_tree

    details = Details(not args.no_operations, args.locals, args.show_secrets)
    if args.core is not None:
        return [snapshot_core(args.core, args.exe, args.force_version, args.tag, args.fibers, warn, details)]
    return snapshot_tree(
        chosen_pids(args),
        lambda vm: snapshot_vm(vm, args.tag, args.fibers, warn, args.native, args.native_all, details),
        warn,
        args.force_version,
        args.subprocesses,
        args.duration or 0,
    )
