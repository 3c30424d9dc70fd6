"""The flags that cut a profile down, which are the same for every command."""

import argparse
from typing import TYPE_CHECKING

from rbsample.errors import UsageError
from rbsample.profile.modes import Mode

if TYPE_CHECKING:
    from rbsample.profile.analysis.selection import Selection


def add_selection_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("what to show (a recording always keeps everything)")
    add = group.add_argument
    add(
        "--mode",
        choices=[mode.value for mode in Mode],
        help="which threads count: those at work (active, the default), all (wall), "
        "those on a CPU (cpu), or the GVL's holder (gvl)",
    )
    add("-c", "--on-cpu", action="store_true", help="the same as --mode cpu")

    def add_list(flag: str, metavar: str, help: str) -> None:
        add(flag, action="append", default=[], metavar=metavar, help=help)

    add_list("--thread", "NAME", "only threads with this name (* and ? match) or OS thread id")
    add_list("--where", "KEY=VALUE", "only samples whose --tag KEY had this value")
    add_list("--focus", "REGEX", "only samples with a frame whose name or file matches")
    add_list("--ignore", "REGEX", "drop samples with a frame that matches")
    add_list("--hide", "REGEX", "remove frames that match, giving their time to the caller")
    add("--app-only", action="store_true", help="fold each run of gem and stdlib frames into one")
    add("--from", dest="from_seconds", type=float, default=0, metavar="SECONDS", help="start at this time")
    add("--to", dest="to_seconds", type=float, metavar="SECONDS", help="end at this time")
    add("--by-process", action="store_true", help="put each stack under its process")
    add("--by-thread", action="store_true", help="put each stack under its thread")
    add_list("--by-tag", "KEY", "put each stack under the value of --tag KEY")


def selection_from(args: argparse.Namespace) -> "Selection":
    from rbsample.profile.analysis.selection import Selection

    if args.on_cpu and args.mode not in (None, Mode.CPU.value):
        raise UsageError(f"--on-cpu means --mode cpu, so it can't go with --mode {args.mode}")
    return Selection(
        mode=Mode.CPU if args.on_cpu else Mode(args.mode or Mode.ACTIVE.value),
        thread=tuple(args.thread),
        where=tuple(map(_label, args.where)),
        focus=tuple(args.focus),
        ignore=tuple(args.ignore),
        hide=tuple(args.hide),
        app_only=args.app_only,
        from_seconds=args.from_seconds,
        to_seconds=args.to_seconds,
        by_thread=args.by_thread,
        by_process=args.by_process,
        by_tag=tuple(args.by_tag),
    )


def _label(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not key or not equals:
        raise UsageError(f"--where takes KEY=VALUE, not {text!r}", "For example: --where endpoint=users#show")
    return key, value
