"""`rbsample top`: the full-screen view."""

import argparse

from rbsample.cli.sampling_options import add_sampling_options, has_target
from rbsample.cli.selection_options import add_selection_options, selection_from
from rbsample.errors import UsageError

_EXAMPLES = """\
examples:
  rbsample top -p 1234                          a running process; ? lists the keys, q quits
  rbsample top -p 1234 -s --tag endpoint        a server and its workers; g chooses an endpoint
  rbsample top -- bundle exec rspec             a command; o shows its output
  rbsample top -i app.raw                       a recording
"""


def add_parser(subparsers: "argparse._SubParsersAction[argparse.ArgumentParser]") -> None:
    parser = subparsers.add_parser(
        "top",
        help="watch where the time goes, live or in a recording",
        description="Show the busiest methods on the whole screen, live or from a recording.",
        epilog=_EXAMPLES,
    )
    parser.add_argument(
        "-i",
        "--input",
        action="extend",
        nargs="+",
        metavar="FILE",
        help="browse a recording, an rbspy file or collapsed stacks; several are merged",
    )
    add_sampling_options(parser)
    add_selection_options(parser)
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> int:
    if args.input and has_target(args):
        raise UsageError("-i browses a recording, so it can't go with -p or a command")
    if not args.input and not has_target(args):
        raise UsageError(
            "nothing to show", "Give -p PID, -i RECORDING, or a command to run: -- ruby script.rb"
        )
    selection = selection_from(args)

    from rbsample.cli.top_run import browse, watch
    from rbsample.ui.screen import require_terminal

    require_terminal()
    return browse(args.input, selection) if args.input else watch(args, selection)
