"""The entry point: picks a subcommand and turns errors into messages."""

import argparse
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import Any, NoReturn

from rbsample import __version__
from rbsample._core import choose_core
from rbsample.cli.messages import explain, warn
from rbsample.cli.moments import join_ago
from rbsample.errors import RbsampleError, UsageError
from rbsample.formats.registry import FORMATS
from rbsample.output.files import StandardOutputClosed

# Each has add_parser(subparsers), which sets `run`, and leaves heavy imports to it so that --help is quick.
SUBCOMMANDS = (
    "explain",
    "ps",
    "record",
    "agent",
    "top",
    "snapshot",
    "stat",
    "heap",
    "report",
    "diff",
    "inspect",
)

_USAGE_STATUS = 2
_INTERRUPTED_STATUS = 130

_EXAMPLES = """\
examples:
  rbsample explain -p 1234               say what is wrong with a running process
  rbsample ps                            list the Rubies of this machine
  rbsample record -- ruby script.rb      run a script and write its flamegraph
  rbsample record -p 1234 -d 30          record a running process for 30 seconds
  rbsample top -p 1234                   watch where its time goes
  rbsample snapshot -p 1234              print what each of its threads is doing
  rbsample heap -p 1234 --watch 60       list the classes that grow in a minute

`rbsample help SUBCOMMAND` gives the flags of each.
"""


class _Parser(argparse.ArgumentParser):
    """Keeps the layout of examples, takes no abbreviated flags, and is brief about mistakes."""

    def __init__(self, **options: Any) -> None:
        options.setdefault("formatter_class", argparse.RawDescriptionHelpFormatter)
        super().__init__(allow_abbrev=False, **options)

    def error(self, message: str) -> NoReturn:
        raise UsageError(message, f"See `{self.prog} --help`.")


class _PrintVersion(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> NoReturn:
        print(f"rbsample {__version__} ({choose_core().description})")
        parser.exit()


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="rbsample",
        description="A sampling profiler for Ruby that reads a running process from outside.",
        epilog=_EXAMPLES,
    )
    parser.add_argument(
        "-V", "--version", action=_PrintVersion, nargs=0, help="print the version, and which core runs"
    )
    parser.add_argument(
        "--completion", choices=("bash", "zsh"), help="print a script that completes commands in this shell"
    )
    subparsers = parser.add_subparsers(dest="subcommand", title="subcommands", metavar="SUBCOMMAND")
    for name in SUBCOMMANDS:
        import_module(f"rbsample.cli.{name}").add_parser(subparsers)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    _prepare_standard_streams()
    try:
        try:
            return _run(argv)
        finally:
            sys.stdout.flush()
    except (BrokenPipeError, StandardOutputClosed):  # `| head` has what it wants
        return 0
    except RbsampleError as error:
        warn(error)
        return _USAGE_STATUS if isinstance(error, UsageError) else 1
    except KeyboardInterrupt:
        warn("interrupted")
        return _INTERRUPTED_STATUS
    except Exception as error:
        if os.environ.get("RBSAMPLE_DEBUG"):
            raise
        warn(explain(error))
        return 1
    finally:
        _discard_unwritable_output()


def _run(argv: Sequence[str] | None) -> int:
    parser = build_parser()
    words = join_ago(list(sys.argv[1:] if argv is None else argv))
    if words[:1] == ["help"]:  # as rbspy has it
        words = [*(word for word in words[1:2] if word != "help"), "--help"]
    args, unknown = parser.parse_known_args(words)
    if unknown:
        advice = f"See `{' '.join(filter(None, (parser.prog, args.subcommand)))} --help`."
        if getattr(args, "command", None):
            advice = f"If that is meant for {args.command[0]}, put -- before the command."
        raise UsageError(f"unrecognized arguments: {' '.join(unknown)}", advice)
    if args.completion:
        print(_completion_script(parser, args.completion))
        return 0
    if args.subcommand is None:
        parser.print_help(sys.stderr)
        return _USAGE_STATUS
    status: int = args.run(args)
    return status


def _completion_script(parser: argparse.ArgumentParser, shell: str) -> str:
    import shtab

    parsers = [parser]
    for each in parsers:
        for action in each._actions:
            if isinstance(action, argparse._SubParsersAction):
                parsers += action.choices.values()
            elif action.dest == "format":
                action.choices = list(FORMATS)
            elif action.nargs != 0 and not action.choices and _takes_a_file(action):
                vars(action)["complete"] = shtab.FILE
    return shtab.complete(parser, shell)


def _takes_a_file(action: argparse.Action) -> bool:
    return not action.option_strings or (action.metavar or action.dest.upper()) == "FILE"


def _prepare_standard_streams() -> None:
    for name in ("stdin", "stdout", "stderr"):
        if getattr(sys, name) is None:  # it was closed, and a file of ours would take its descriptor
            setattr(sys, name, os.fdopen(os.open(os.devnull, os.O_RDWR), "r" if name == "stdin" else "w"))
    if reconfigure := getattr(sys.stdout, "reconfigure", None):
        reconfigure(errors="backslashreplace")  # for names that the locale can't spell


def _discard_unwritable_output() -> None:
    """Or Python would try again as it exits, complain, and change the exit status."""
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
