"""The manual against the command line."""

import argparse
import re
import shlex

import pytest

from rbsample.cli.main import SUBCOMMANDS, build_parser
from tests.support.tools import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
COMMAND = re.compile(rf"rbsample(?:\)\")? ((?:{'|'.join(SUBCOMMANDS)}) .*)")


def subparser(name):
    (action,) = (each for each in build_parser()._actions if isinstance(each, argparse._SubParsersAction))
    return action.choices[name]


def flags_in_the_reference(title):
    """Those in the first column of a section's tables, and of the shared sections that it links to."""
    reference = (ROOT / "docs" / "commands.md").read_text()
    section = re.search(rf"^## {title}\n(.*?)^## ", reference, re.DOTALL | re.MULTILINE)[1]
    first_columns = " ".join(re.findall(r"^\|(.*?)\|", section, re.MULTILINE))
    flags = set(re.findall(r"`(--?\w[\w-]*)", first_columns))
    for shared in re.findall(r"\(#(\w+)-flags\)", section):
        flags |= flags_in_the_reference(f"{shared.capitalize()} flags")
    return flags


@pytest.mark.parametrize("name", SUBCOMMANDS)
def test_the_reference_has_each_flag_and_no_other(name):
    flags = {flag for action in subparser(name)._actions for flag in action.option_strings}
    assert flags_in_the_reference(name) == flags - {"-h", "--help"}


def test_every_example_parses():
    blocks = [re.findall(r"```\w+\n(.*?)```", page.read_text(), re.DOTALL) for page in PAGES]
    texts = [*map("".join, blocks), build_parser().epilog, *(subparser(name).epilog for name in SUBCOMMANDS)]
    text = re.sub(r"\s*\\\n\s*", " ", "\n".join(texts))
    text = re.sub(r'(?<=-p )"\$[^"]*"|(?<=--pid )"\$[^"]*"|\bPID\b', "1", text)
    examples = [re.split(r"  |\s[|>#<]", example)[0] for example in COMMAND.findall(text)]
    assert len(examples) > 40
    for example in examples:
        words = shlex.split(example.removesuffix("'") if example.count("'") % 2 else example)
        assert build_parser().parse_known_args(words)[1] == [], example


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in (re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings)
