"""A command line or a process's title with its program, its script and the names of its flags only."""

import re
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby

from rbsample.privacy.secrets import is_secret_name
from rbsample.privacy.shapes import FOLDED, is_word
from rbsample.profile.text import MAX_TEXT_LENGTH, escape_control_chars

_VERSION = r"\d[\d.]*(?:\.(?:beta|pre|rc)\d*)?"
_APP = r"[\w.-]{1,64}"  # by default the name of its folder
_ADDRESS = r"(?:tcp|ssl|unix)://[\w.:/\[\]-]*"
# The start of each is the server's own wording.
_SERVER_TITLE = re.compile(
    rf"""
      puma\ {_VERSION} (?:\ \({_ADDRESS}(?:,{_ADDRESS})*\) (?:\ \[{_APP}\])? )?
    | puma:\ cluster\ worker\ \d+:\ \d+ (?:\ \[{_APP}\])?
    | (?:unicorn|unicorn_rails|rainbows)\ (?:master(?:\ \(old\))?|worker\[\d+\])
    | pitchfork\ (?:\(gen:\d+\)\ )? (?:master|monitor|mold|service|worker\[\d+\]) (?:\ \(gen:\d+\))?
    | sidekiq\ {_VERSION}\ (?:{_APP}\ )? \ ?\[\d+\ of\ \d+\ busy\] (?:\ stopping|\ quiet|\ leader)*
    | resque-{_VERSION}:\ (?:Waiting|Processing|Forked|Paused|Starting)
    | solid-queue-[a-z-]+\({_VERSION}\):
    | Passenger\ (?:RubyApp|AppPreloader):\ /[\w./-]* (?:\ \([a-z]+\))?
    | spring\ (?:app|server)
    """,
    re.VERBOSE,
)
_PROGRAM = re.compile(r"(?:[^:=]*/)?[\w.+-]+:?")
_RUBY = re.compile(r"(?:mini|j|truffle)?ruby[\d.]*")
_RUBY_FILE = re.compile(r"(?:[\w.+@-]*/)*[\w.+-]+\.(?:rb|ru|rake)(?::\d+)*")
_RUBY_FLAGS_WITH_VALUES = frozenset({"-C", "-E", "-I", "-e", "-r", "--encoding", "--enable", "--disable"})
_RUBY_EVALUATES = re.compile(r"-[anplwv]+e")
_TAKES_TASKS = frozenset({"rake", "rails", "hanami", "bundle", "gem", "falcon", "jekyll", "good_job"})
_VARIABLE = re.compile(r"[A-Z][A-Z0-9_]*(?==)")


def shown_command(words: Sequence[str], show_secrets: bool = False) -> str:
    """As text that is safe to show. Each run of values that is dropped leaves one `…`."""
    whole = " ".join(words)[:MAX_TEXT_LENGTH]
    if show_secrets:
        return escape_control_chars(whole)
    title = _SERVER_TITLE.match(whole)
    if title and whole[title.end() : title.end() + 1] in ("", " "):
        shown = [title[0], *_arguments(whole[title.end() :].split(), takes_tasks=False)]
    else:
        is_title = len(words) == 1  # in which spaces are all that parts the arguments
        shown = list(_command(deque(whole.split() if is_title else words[:MAX_TEXT_LENGTH])))
    merged = (FOLDED if word == FOLDED else " ".join(run) for word, run in groupby(shown))
    return escape_control_chars(" ".join(merged))


def _command(words: deque[str]) -> Iterator[str]:
    """A program, what it runs in turn, and the arguments of the last."""
    name = ""
    while words and _PROGRAM.fullmatch(words[0]):
        yield words[0]
        name = words.popleft().rpartition("/")[2]
        if _RUBY.fullmatch(name):
            flags = list(_ruby_flags(words))
            yield from flags
            if any(flag.startswith("-e") for flag in flags):  # then there is no script
                break
        elif name == "bundle" and words and words[0] == "exec":
            yield words.popleft()
        else:
            break
    yield from _arguments(words, name in _TAKES_TASKS)


def _ruby_flags(words: deque[str]) -> Iterator[str]:
    while words and words[0].startswith("-") and words[0] != "--":
        flag = words.popleft()
        if _RUBY_EVALUATES.fullmatch(flag):
            flag = "-e"
        yield _flag(flag)
        if flag in _RUBY_FLAGS_WITH_VALUES and words:
            words.popleft()
            yield FOLDED
        if flag.startswith("-e") and words and words[0] != "-e":
            return


def _arguments(words: Iterable[str], takes_tasks: bool) -> Iterator[str]:
    """`takes_tasks`: the first argument is one of the program's own commands, as in `rake db:migrate`."""
    previous, has_flags = "", True
    for word in words:
        task, bracket, _ = word.partition("[")
        if not has_flags or (previous.startswith("--") and "=" not in previous and is_secret_name(previous)):
            yield FOLDED
        elif word.startswith("-"):
            has_flags = word != "--"
            yield _flag(word)
        elif variable := _VARIABLE.match(word):
            yield f"{variable[0]}={FOLDED}"
        elif _RUBY_FILE.fullmatch(word):
            yield word
        elif takes_tasks and not previous and all(map(is_word, task.split(":"))):
            yield task + f"[{FOLDED}]" * bool(bracket)
        else:
            yield FOLDED
        previous = word


def _flag(word: str) -> str:
    if word.startswith("--"):
        name, equals, _ = word.partition("=")
        return name + f"={FOLDED}" * bool(equals) if word == "--" or is_word(name) else FOLDED
    return word[:2] + FOLDED * (len(word) > 2) if word[1:2].isalpha() else FOLDED
