"""`rbsample heap`: what is in the heap, what grows, and what holds it."""

import argparse
import os
import time
from typing import TYPE_CHECKING

from rbsample.cli import values
from rbsample.cli.messages import say, warn
from rbsample.cli.options import (
    add_core_options,
    add_min_width_option,
    add_secrets_option,
    add_version_option,
    check_exe,
)
from rbsample.cli.selectors import add_selector_options, check_one_source, has_selector, only_pid
from rbsample.errors import UsageError

if TYPE_CHECKING:
    from rbsample.profile.heap import Census
    from rbsample.ruby.heap.objspace import Objspace

_EXAMPLES = """\
examples:
  rbsample heap -p 1234                         where the memory is, and the objects by class
  rbsample heap -p 1234 --watch 60              what grows in a minute, and why
  rbsample heap -p 1234 --retainers Session     what holds the Sessions
  rbsample heap -p 1234 -o heap.svg             what holds everything, as a flamegraph
  rbsample heap -p 1234 --save monday.json      keep a census,
  rbsample heap -p 1234 monday.json             see what has grown since,
  rbsample heap monday.json tuesday.json        or compare two
  rbsample heap dump.json --retainers Session   read a file from ObjectSpace.dump_all
"""


def add_parser(subparsers: "argparse._SubParsersAction[argparse.ArgumentParser]") -> None:
    parser = subparsers.add_parser(
        "heap",
        help="account for a process's memory, and find leaks",
        description="Account for the memory of a process or a core dump; find what grows and what holds it.",
        epilog=_EXAMPLES,
    )
    add_selector_options(parser)
    add = parser.add_argument
    add_core_options(add, add)
    add(
        "saved",
        nargs="*",
        metavar="FILE",
        help="from --save or ObjectSpace.dump_all, to show or to compare with",
    )
    add("--watch", type=values.seconds(0.01), metavar="SECONDS", help="say what grows in so long, and why")
    add("--save", metavar="FILE", help="keep the census, to compare with later")
    add("--retainers", metavar="CLASS", help="say what holds the objects of this class and its subclasses")
    add(
        "-o", "--output", metavar="FILE", help="draw what holds them, or the whole heap, as an SVG flamegraph"
    )
    add_min_width_option(add)
    add(
        "--quick", action="store_true", help="follow no pointers: find neither C memory nor what is reachable"
    )
    add("--json", action="store_true", help="print JSON, with every row")
    add("--rows", type=values.count, default=20, metavar="N", help="of a table (default: %(default)s)")
    add(
        "--max-memory",
        type=values.count,
        metavar="MB",
        help="that rbsample may take (default: half of what is free)",
    )
    add_secrets_option(add)
    add_version_option(add)
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> int:
    from rbsample.output.files import check_writable

    _check(args)
    for path in (args.save, args.output):
        if path is not None:
            check_writable(path)
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # or importing NumPy starts a thread for each CPU
    text = _retainers(args) if _wants_retainers(args) else _censuses(args)
    if "-" not in (args.save, args.output):
        _write("-", text, args)
    return 0


def _wants_retainers(args: argparse.Namespace) -> bool:
    return args.retainers is not None or args.output is not None


def _check(args: argparse.Namespace) -> None:
    check_exe(args)
    if has_target := has_selector(args) or args.core is not None:
        check_one_source(args, "heap")
    args.pid = only_pid(args, "heap")
    if not has_target and not args.saved:
        raise UsageError(
            "no heap to read", "Give -p PID, --core FILE, or files that --save or ObjectSpace.dump_all wrote."
        )
    if args.watch and args.pid is None:
        raise UsageError("--watch needs a running process.", "Give -p PID.")
    if _wants_retainers(args):
        if args.watch or args.quick or len(args.saved) + has_target > 1 or args.save is not None:
            raise UsageError(
                "--retainers and -o read one heap, and can't go with --watch, --save or --quick.",
                "First find the class that grows, then ask what holds it.",
            )
        if args.output is not None and args.output.endswith(".json"):
            raise UsageError("-o draws an SVG.", f"To keep a census, use --save {args.output}.")
    if len(args.saved) + has_target + bool(args.watch) > 2:
        raise UsageError(
            "only two censuses can be compared", "Give two files, a file and a process, or --watch."
        )
    if args.save is not None and not has_target:
        raise UsageError("--save needs -p or --core.")


def _censuses(args: argparse.Namespace) -> str:
    from rbsample.cli.heap_inputs import load
    from rbsample.formats.heap.documents import census_json, growth_json
    from rbsample.formats.heap.text import census_text, growth_text
    from rbsample.profile.heap import Census, Growth

    files = (load(path, _max_bytes(args)) for path in args.saved)
    censuses = [each if isinstance(each, Census) else each.census() for each in files]
    if args.pid is not None or args.core is not None:
        censuses += _take_censuses(args)
        if args.save is not None:
            say(f"Saved the census in {args.save}")
    if len(censuses) == 1:
        return census_json(censuses[0]) if args.json else census_text(censuses[0], args.rows)
    before, after = censuses
    if before.time and after.time and before.time > after.time:
        warn("The first census is the later one, so they are compared the other way round.")
        before, after = after, before
    growth = Growth(before, after)
    return growth_json(growth) if args.json else growth_text(growth, args.rows)


def _take_censuses(args: argparse.Namespace) -> "list[Census]":
    from rbsample.cli.heap_inputs import opened, progress_bar
    from rbsample.formats.heap.documents import census_json
    from rbsample.output.files import is_stream
    from rbsample.ruby.heap.census import Depth, take_census
    from rbsample.target.memory import TargetGone

    is_compared = args.watch or args.saved or args.save is not None
    depth = Depth.COUNTS if args.quick else Depth.REACHABLE if is_compared else Depth.C_MEMORY
    with opened(args) as find_objspace:

        def census(objspace: "Objspace", is_last: bool) -> "Census":
            with progress_bar("Counting objects") as progress:
                taken = take_census(objspace, depth, _max_bytes(args), progress)
            # The first is kept too, since a process that leaks may be killed before the second.
            if args.save is not None and (is_last or not is_stream(args.save)):
                _write(args.save, census_json(taken), args)
            return taken

        objspace = find_objspace()
        censuses = [census(objspace, is_last=not args.watch)]
        if args.watch:
            say(f"Watching for {args.watch:g} s. Ctrl-C ends the wait early.")
            end = time.monotonic() + args.watch
            try:
                while objspace.is_current() and (left := end - time.monotonic()) > 0:
                    time.sleep(min(left, 0.5))
            except KeyboardInterrupt:
                say("")
            if not objspace.is_current():
                raise TargetGone
            censuses.append(census(find_objspace(), is_last=True))
        return censuses


def _retainers(args: argparse.Namespace) -> str:
    from rbsample.cli.heap_inputs import load, opened, progress_bar
    from rbsample.formats.heap.documents import retainers_json
    from rbsample.formats.heap.text import retainers_text
    from rbsample.output.files import display_name, replacing
    from rbsample.profile.heap import Census
    from rbsample.ruby.heap.retainers import find_retainers

    name = None if args.retainers is None else args.retainers.removeprefix("::")
    if not args.saved:
        with opened(args) as find_objspace, progress_bar("Reading references") as progress:
            retainers = find_retainers(find_objspace(), name, _max_bytes(args), progress)
    elif isinstance(dump := load(args.saved[0], _max_bytes(args)), Census):
        raise UsageError(
            f"{args.saved[0]} is a saved census. A census has only counts.",
            "--retainers and -o need a process, a core, or a file from ObjectSpace.dump_all.",
        )
    else:
        retainers = dump.retainers(name)
    if args.output is not None:
        from rbsample.formats.heap.flamegraph import write_flamegraph

        with replacing(args.output, private=args.show_secrets) as out:
            write_flamegraph(retainers, out, args.flame_min_width)
        say(f"Wrote the flamegraph to {display_name(args.output)}")
    return retainers_json(retainers) if args.json else retainers_text(retainers, args.rows)


def _max_bytes(args: argparse.Namespace) -> int | None:
    return None if args.max_memory is None else int(args.max_memory) * 10**6


def _write(path: str, text: str, args: argparse.Namespace) -> None:
    from rbsample.output.files import replacing

    with replacing(path, private=args.show_secrets) as out:
        out.write(text.encode())
