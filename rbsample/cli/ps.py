"""`rbsample ps`: every Ruby of the machine, and how each is doing."""

import argparse
import sys

from rbsample.cli.messages import say
from rbsample.cli.selectors import add_selector_options, has_selector, selector_from

_EXAMPLES = """\
examples:
  rbsample ps                    every Ruby, in containers too
  rbsample ps --unit shop        those of shop.service
  rbsample ps --json             for a program to read
"""


def add_parser(subparsers: "argparse._SubParsersAction[argparse.ArgumentParser]") -> None:
    parser = subparsers.add_parser(
        "ps",
        help="list the Rubies of this machine, and how each is doing",
        description="List Ruby processes as a tree, with their load, oldest request or job, and any trouble.",
        epilog=_EXAMPLES,
    )
    parser.add_argument("--json", action="store_true", help="print JSON")
    add_selector_options(parser)
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> int:
    from rbsample.cli.session import allow_many_files
    from rbsample.formats.survey import left_out_lines, survey_json, survey_table
    from rbsample.sampling.host.survey import survey
    from rbsample.ui.paint import Painter

    allow_many_files()
    selector = selector_from(args, all_by_default=True)
    found = survey(selector)
    if args.json:
        print(survey_json(found))
    elif found.rubies:
        styles = ["bold", *("bold red" if ruby.trouble else "" for ruby, _ in found.tree())]
        painter = Painter(sys.stdout)
        for span in zip(survey_table(found), styles, strict=True):
            print(painter.paint([span]))
    elif not found.left_out:
        say(f"No Ruby is chosen by {selector}." if has_selector(args) else "No Ruby is running.")
    sys.stdout.flush()
    for line in left_out_lines(found.left_out):
        say(line)
    return 0
