"""The flags that several subcommands share: the target, sampling, selection and flamegraph options."""

import argparse
import os
from collections.abc import Callable
from typing import TYPE_CHECKING

from rbsample.cli import values
from rbsample.cli.moments import Clock, moment
from rbsample.cli.selectors import add_selector_options, has_selector, selector_from
from rbsample.errors import UsageError
from rbsample.formats.registry import FormatOptions
from rbsample.profile.modes import ALLOCATIONS, STATE_NAMES, Mode

if TYPE_CHECKING:
    from rbsample.profile.analysis.selection import Selection

AddArgument = Callable[..., object]

_HALF_A_DAY_NS = 12 * 3600 * 10**9


def add_command_argument(add: AddArgument) -> None:
    add("command", nargs="*", metavar="COMMAND", help="a command to run; put -- before it")


def add_core_options(add_core: AddArgument, add_exe: AddArgument) -> None:
    add_core("--core", metavar="FILE", help="a core dump of one")
    add_exe("--exe", metavar="FILE", help="with --core: its ruby or libruby, if that has moved")


def add_version_option(add: AddArgument) -> None:
    add(
        "--force-version", type=values.ruby_version, metavar="VERSION", help="read it as this version of Ruby"
    )


def add_secrets_option(add: AddArgument) -> None:
    add(
        "--show-secrets",
        action="store_true",
        help="keep any paths, command lines and values whole; files are then written with mode 0600",
    )


def add_tag_options(add: AddArgument) -> None:
    add(
        "--tag",
        action="append",
        default=[],
        metavar="KEY",
        help="label each stack with Thread.current[:KEY] or Fiber[:KEY]; may be repeated",
    )
    add("--no-operations", action="store_true", help="do not read requests, jobs, tests, queries and waits")


def add_stack_options(add: AddArgument) -> None:
    add_tag_options(add)
    add_secrets_option(add)
    add("--native", action="store_true", help="also show frames of C extensions and libraries")
    add("--native-all", action="store_true", help="--native, with the interpreter's own frames")
    add_version_option(add)
    add("--nonblocking", action="store_true", help="no effect: the process is never paused")


def check_exe(args: argparse.Namespace) -> None:
    if args.core is None and args.exe is not None:
        raise UsageError("--exe goes with --core.", "A running process needs only -p.")


def add_sampling_options(parser: argparse.ArgumentParser) -> None:
    add_selector_options(parser)
    target = parser.add_argument_group("what else to sample")
    add_command_argument(target.add_argument)
    target.add_argument(
        "-s", "--subprocesses", action="store_true", help="also every Ruby process that descends from it"
    )
    target.add_argument(
        "-n", "--no-drop-root", action="store_true", help="under sudo, run COMMAND as root and not as you"
    )
    target.add_argument(
        "--follow-daemons", action="store_true", help="-s, and go on until the daemons of COMMAND have ended"
    )
    target.add_argument("--terminate", action="store_true", help="send COMMAND SIGTERM when sampling ends")

    how = parser.add_argument_group("how to sample")
    add_rate_options(how.add_argument, 99)
    add_stack_options(how.add_argument)


def add_rate_options(add: AddArgument, rate: float) -> None:
    add("-r", "--rate", type=_rate, default=rate, metavar="HZ", help=f"samples a second (default: {rate})")
    add("-d", "--duration", type=values.seconds(0.001), metavar="SECONDS", help="stop after so long")
    add(
        "--avoid-target-cpus",
        action="store_true",
        help="stay off the target's CPUs and at normal priority; very brief calls are then undercounted",
    )
    add(
        "-v",
        "--verbose",
        action="store_true",
        help="say why reads were repeated, and print counters at the end",
    )


def add_upload_options(add: AddArgument, service_help: str) -> None:
    add(
        "--upload",
        metavar="URL",
        help="send each period to this Grafana Pyroscope, with the credentials in "
        "PYROSCOPE_BASIC_AUTH_USER, PYROSCOPE_BASIC_AUTH_PASSWORD and PYROSCOPE_TENANT_ID",
    )
    add("--service", metavar="NAME", help=service_help)
    add(
        "--label",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="a label for uploads; may be repeated",
    )


def _rate(text: str) -> float:
    from rbsample.sampling.options import MAX_RATE, MIN_RATE

    return values.number("a rate", MIN_RATE, MAX_RATE)(text)


def has_target(args: argparse.Namespace) -> bool:
    return has_selector(args) or bool(args.command)


def check_target(args: argparse.Namespace) -> None:
    if not has_target(args):
        raise UsageError(
            "nothing to sample",
            "Give -p PID (`rbsample ps` lists them), --match REGEX, or a command to run: -- ruby script.rb",
        )
    if has_selector(args) and args.command:
        raise UsageError(
            f"both {selector_from(args)} and the command {args.command[0]!r} were given", "Give only one."
        )
    if args.follow_daemons and not args.command:
        raise UsageError("--follow-daemons needs a command", "For a running daemon, give its own pid and -s.")
    if args.terminate and not args.command:
        raise UsageError("--terminate needs a command", "rbsample sends no signal to a process given by -p.")


def add_selection_options(parser: argparse.ArgumentParser, reads_files: bool = True) -> None:
    group = parser.add_argument_group("what to show (a recording always keeps everything)")
    add = group.add_argument
    add(
        "--mode",
        choices=[*(mode.value for mode in Mode), ALLOCATIONS],
        help="which threads count: those at work (active, the default), all (wall), "
        "those on a CPU (cpu), the GVL's holder (gvl), or all but the idle (busy); "
        "or, in place of time, an estimate of where objects are allocated (allocations)",
    )
    add("-c", "--on-cpu", action="store_true", help="the same as --mode cpu")

    def add_list(flag: str, metavar: str, help: str) -> None:
        add(flag, action="append", default=[], metavar=metavar, help=help)

    add_list("--thread", "NAME", "only threads with this name (* and ? match) or OS thread id")
    add(
        "--state",
        action="append",
        default=[],
        choices=STATE_NAMES,
        metavar="STATE",
        help=f"only threads in this state: {', '.join(STATE_NAMES)}; implies --mode wall",
    )
    add_list("--operation", "ID", "only this request, job or test, by its id or name; implies --mode wall")
    add_list("--where", "KEY=VALUE", "only samples with this tag, such as operation, query, call or waits_on")
    add_list("--focus", "REGEX", "only samples with a frame whose name or file matches")
    add_list("--ignore", "REGEX", "drop samples with a frame that matches")
    add_list("--hide", "REGEX", "remove frames that match, giving their time to the caller")
    add("--app-only", action="store_true", help="fold each run of gem and stdlib frames into one")
    add("--blame", action="store_true", help="charge all time to the innermost line of the app's own code")
    add_span_options(add, reads_files)
    add("--by-process", action="store_true", help="put each stack under its process")
    add("--by-thread", action="store_true", help="put each stack under its thread")
    add_list("--by-tag", "KEY", "put each stack under the value of its tag KEY")


def add_span_options(add: AddArgument, reads_files: bool) -> None:
    clock_times = ", or as 14:05, '2030-01-02 14:05' or '10m ago'" * reads_files
    add("--from", dest="start", type=moment, metavar="TIME", help=f"start here: in seconds{clock_times}")
    add("--to", dest="end", type=moment, metavar="TIME", help="end here")
    if reads_files:
        add("--service", dest="services", action="append", metavar="NAME", help="only this service, or app")


def span_from(args: argparse.Namespace) -> "Selection":
    """Every sample of the time and the services that were chosen."""
    from rbsample.profile.analysis.selection import Selection

    start, end = args.start, args.end
    if isinstance(start, Clock) and isinstance(end, Clock) and end.next_ns and end.unix_ns <= start.unix_ns:
        end = Clock(end.next_ns) if end.next_ns - start.unix_ns < _HALF_A_DAY_NS else end
    return Selection(
        mode=Mode.WALL,
        from_seconds=start if isinstance(start, float) else 0,
        to_seconds=end if isinstance(end, float) else None,
        from_unix_ns=start.unix_ns if isinstance(start, Clock) else None,
        to_unix_ns=end.unix_ns if isinstance(end, Clock) else None,
        service=tuple(getattr(args, "services", None) or ()),
    )


def selection_from(args: argparse.Namespace) -> "Selection":
    from dataclasses import replace

    if args.on_cpu and args.mode not in (None, Mode.CPU.value):
        raise UsageError(f"--on-cpu means --mode cpu, so it can't go with --mode {args.mode}")
    inputs = getattr(args, "input", None) or ()
    # Most of a machine's processes are idle, and no one of them stands for the rest.
    default_mode = Mode.BUSY if any(map(os.path.isdir, inputs)) else Mode.ACTIVE
    default_mode = Mode.WALL if args.state or args.operation else default_mode
    allocations = args.mode == ALLOCATIONS
    return replace(
        span_from(args),
        mode=Mode.CPU if args.on_cpu else Mode.ACTIVE if allocations else Mode(args.mode or default_mode),
        allocations=allocations,
        state=tuple(args.state),
        operation=tuple(args.operation),
        blame=args.blame,
        thread=tuple(args.thread),
        where=tuple(map(_label, args.where)),
        focus=tuple(args.focus),
        ignore=tuple(args.ignore),
        hide=tuple(args.hide),
        app_only=args.app_only,
        by_thread=args.by_thread,
        by_process=args.by_process,
        by_tag=tuple(args.by_tag),
    )


def live_selection_from(args: argparse.Namespace) -> "Selection":
    selection = selection_from(args)
    if selection.has_clock_times or selection.service:
        flags = "--service" if selection.service else "a clock time"
        raise UsageError(f"{flags} chooses from a recording", "Give it to `report -i` or `top -i`.")
    return selection


def _label(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not key or not equals:
        raise UsageError(f"--where takes KEY=VALUE, not {text!r}", "For example: --where endpoint=users#show")
    return key, value


def add_format_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("flamegraph").add_argument
    add("--lines", action="store_true", help="draw a box for each line, not for each method")
    add_min_width_option(add)
    add = parser.add_argument_group("tables").add_argument
    add("--rows", type=values.count, metavar="N", help="list at most so many in a summary, or of operations")
    add("--sort", choices=("self", "total"), default="self", help="the order of a summary (default: self)")
    add("--no-source", action="store_true", help="leave lines of source code out of HTML and Markdown")


def add_min_width_option(add: AddArgument) -> None:
    add(
        "--flame-min-width",
        type=values.number("a percentage", 0, 100),
        default=FormatOptions().min_width,
        metavar="PERCENT",
        help="leave out boxes narrower than this share of the whole (default: %(default)s)",
    )


def format_options_from(args: argparse.Namespace, mode: Mode) -> FormatOptions:
    filters = selection_from(args).description
    return FormatOptions(
        mode=mode,
        filters=filters,
        lines=args.lines,
        min_width=args.flame_min_width,
        rows=args.rows,
        by_total=args.sort == "total",
        source=not args.no_source,
    )
