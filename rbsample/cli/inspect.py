"""`rbsample inspect`: what attaching finds, and how."""

import argparse

from rbsample.cli import values
from rbsample.cli.messages import warn
from rbsample.errors import UsageError

_EXAMPLES = """\
examples:
  rbsample inspect -p 1234            what to put in a bug report
  rbsample inspect --core core.1234   the same from a core dump
"""


def add_parser(subparsers: "argparse._SubParsersAction[argparse.ArgumentParser]") -> None:
    parser = subparsers.add_parser(
        "inspect",
        help="say what was found in a process, and how",
        description="Print a Ruby's version, binary and layout, how each address was found, and every check.",
        epilog=_EXAMPLES,
    )
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("-p", "--pid", type=values.pid, help="a running Ruby process")
    source.add_argument("--core", metavar="FILE", help="a core dump of one")
    parser.add_argument("--exe", metavar="FILE", help="with --core: its ruby or libruby, if that has moved")
    parser.add_argument(
        "--force-version", type=values.ruby_version, metavar="VERSION", help="read it as this version of Ruby"
    )
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> int:
    from rbsample.ruby.attach import LayoutRefused, attach
    from rbsample.ruby.description import describe_findings, describe_refusal, describe_target
    from rbsample.sampling.attaching import attach_patiently
    from rbsample.target.core import CoreFile
    from rbsample.target.process import LiveProcess

    if args.core is None and args.exe is not None:
        raise UsageError("--exe goes with --core.", "A running process needs only -p.")
    with LiveProcess(args.pid) if args.core is None else CoreFile(args.core, args.exe) as target:
        print(describe_target(target), flush=True)
        try:
            if isinstance(target, LiveProcess):
                vm = attach_patiently(target, args.force_version, warn)
            else:
                vm = attach(target, args.force_version, warn)
        except LayoutRefused as refusal:
            print(describe_refusal(refusal.closest), flush=True)
            raise
        print(describe_findings(vm.findings))
    return 0
