"""The flags that choose processes, which are the same on every command."""

import argparse
import re
from contextlib import closing
from typing import TYPE_CHECKING

from rbsample.cli import values
from rbsample.cli.messages import warn
from rbsample.errors import AttachError, UsageError

if TYPE_CHECKING:
    from rbsample.sampling.host.selector import Selector

_MAX_CANDIDATES = 30


def add_selector_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("which processes (each flag may be repeated)").add_argument

    def add_list(*flags: str, **options: object) -> None:
        add(*flags, action="append", default=[], **options)  # type: ignore[arg-type]

    add_list("-p", "--pid", dest="pids", type=values.pid, metavar="PID", help="a running Ruby process")
    add_list("--match", type=_pattern, metavar="REGEX", help="the Rubies whose title or command line matches")
    add_list("--container", type=_container, metavar="ID", help="those in this container; its start will do")
    add_list("--unit", type=_unit, metavar="NAME", help="those of this systemd unit; * and ? match")
    add("--all", action="store_true", help="every Ruby")


def has_selector(args: argparse.Namespace) -> bool:
    return bool(args.pids or args.match or args.container or args.unit or args.all)


def selector_from(args: argparse.Namespace, all_by_default: bool = False) -> "Selector":
    from rbsample.sampling.host.selector import Selector

    every = args.all or (all_by_default and not has_selector(args))
    pids = tuple(dict.fromkeys(args.pids))
    return Selector(pids, tuple(args.match), tuple(args.container), tuple(args.unit), every)


def check_one_source(args: argparse.Namespace, command: str) -> None:
    """For a command that reads either processes or a core."""
    if has_selector(args) == (args.core is not None):
        advice = (
            "Give -p PID, a selector such as --match REGEX, or --core FILE. `rbsample ps` lists the Rubies."
        )
        raise UsageError(f"{command} takes either processes or a core dump", advice)


def chosen_pids(args: argparse.Namespace) -> list[int]:
    """Those that the flags choose at this moment: at least one."""
    from rbsample.sampling.host.finder import Finder

    selector = selector_from(args)
    if not selector.searches:
        return list(selector.pids)
    with closing(Finder(selector, args.force_version)) as finder:
        finder.look_once()
        pids = list(dict.fromkeys([*selector.pids, *(each.process.pid for each in finder.found)]))
    if not pids:
        none = AttachError(f"No Ruby is chosen by {selector}.", "`rbsample ps` lists the Rubies.")
        raise next(iter(finder.left_out.values()), none)
    for note in finder.notes:
        warn(note)
    return pids


def only_pid(args: argparse.Namespace, command: str) -> int | None:
    """For a command that reads one process. None if no flag chooses any."""
    from rbsample.privacy.command_line import shown_command
    from rbsample.target.process import LiveProcess

    if not has_selector(args):
        return None
    first, *others = pids = chosen_pids(args)
    if not others:
        return first
    lines = []
    for pid in pids[:_MAX_CANDIDATES]:
        try:
            with LiveProcess(pid) as process:
                lines.append(f"  -p {pid:<8} {shown_command(process.command_line())}")
        except AttachError as error:
            lines.append(f"  -p {pid:<8} ({error.message})")
    more = [f"  and {len(pids) - len(lines)} more"] * (len(pids) > len(lines))
    raise UsageError(
        f"{command} reads one process, and {selector_from(args)} chooses {len(pids)}",
        "\n".join(["Give one of:", *lines, *more]),
    )


def _pattern(text: str) -> re.Pattern[str]:
    try:
        return re.compile(text)
    except (re.error, OverflowError, RecursionError) as error:
        raise argparse.ArgumentTypeError(f"{text!r} is not a regular expression: {error}") from None


def _container(text: str) -> str:
    """kubectl puts the runtime in front, as in containerd://ID."""
    if not (container := text.rpartition("://")[2].strip()):
        raise argparse.ArgumentTypeError("the container's id is empty")
    return container


def _unit(text: str) -> str:
    if not text.strip():
        raise argparse.ArgumentTypeError("the unit's name is empty")
    return text.strip()
