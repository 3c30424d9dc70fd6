"""The path of a request or a file, reduced to its route or to the words of the program."""

import re
from collections.abc import Callable, Sequence
from functools import lru_cache
from urllib.parse import unquote

from rbsample.privacy.shapes import is_word
from rbsample.profile.text import escape_control_chars

Knows = Callable[[str], bool]  # whether a word is the program's own

ANY = ":id"

_MAX_PATH = 400
_MAX_SHOWN = 200
_END_OF_PATH = re.compile("[?;#]")
_EXTENSIONS = frozenset(
    "atom avif css csv db gif htm html ico ics jpeg jpg js json lock log map md mjs mp3 mp4 pdf php "  # noqa: SIM905
    "png rb rss sqlite3 svg ttf txt webp woff woff2 xlsx xml yaml yml zip".split()
)
_NAME_IN_PATTERN = re.compile(r"[\w-]{3,}")
_VARYING_PATTERN = re.compile(r"[*?(\\{|]")
_MAX_PARAMETERS = 32  # each is held in the path by a control character, until its name takes the place
_BESIDE_A_PARAMETER = re.compile(r"[^-_.@~+,()\0-\x1f]+")


def whole_path(path: str) -> str:
    """Without its query string."""
    return _END_OF_PATH.split(path[:_MAX_PATH], maxsplit=1)[0] or "/"


def folded(path: str, knows: Knows) -> str:
    """Each segment stays if the program has that word, and else becomes `:id`."""
    return "/".join([_folded_segment(segment, knows) for segment in path.split("/")])[:_MAX_SHOWN]


def by_parameters(path: str, parameters: Sequence[tuple[str, str]], knows: Knows, is_routed: bool) -> str:
    """The value of each parameter becomes its name.

    `is_routed`: a route matched the whole of this very path, so that all else in it is the route's own text.
    """
    path, names = escape_control_chars(unquote(path)), {}
    for code, (name, value) in enumerate(sorted(parameters, key=lambda it: -len(it[1]))[:_MAX_PARAMETERS]):
        if (at := _place_of(value, path)) > 0:
            path = f"{path[:at]}{chr(code)}{path[at + len(value) :]}"
            names[code] = f":{name}" if is_word(name) else ANY
        elif name != "format":  # a default, or a value that the app changed, whose original is still there
            is_routed = False
    values = {value for _, value in parameters}

    def shown(segment: str) -> str:
        if segment.isprintable():
            return _folded_segment(segment, lambda word: word not in values and (is_routed or knows(word)))
        words = _BESIDE_A_PARAMETER.findall(segment)
        return segment if all(word in _EXTENSIONS or _is_known(word, knows) for word in words) else ANY

    return "/".join(map(shown, path.split("/"))).translate(names)[:_MAX_SHOWN]


def by_pattern(path: str, mount: str, pattern: str, knows: Knows) -> str:
    """`pattern` is a route, within an app that may be mounted at `mount`."""
    if not mount and not _VARYING_PATTERN.search(pattern):  # Rack::URLMap clears it as the request ends
        mount = path.rstrip("/").rsplit("/", pattern.rstrip("/").count("/"))[0]
    return (folded(mount, knows) + _checked_pattern(pattern))[:_MAX_SHOWN]


def _folded_segment(segment: str, knows: Knows) -> str:
    if not segment or _is_known(segment, knows):
        return segment
    stem, _, extension = segment.rpartition(".")
    if extension not in _EXTENSIONS:
        return ANY
    return f"{stem if _is_known(stem, knows) else ANY}.{extension}"


def _is_known(text: str, knows: Knows) -> bool:
    return is_word(word := text.removeprefix(".")) and knows(word)


def _place_of(value: str, path: str) -> int:
    """The first at which it is not part of a longer word, or -1."""
    at = path.find(value, 1) if value else -1
    while at > 0 and (path[at - 1].isalnum() or path[at + len(value) :][:1].isalnum()):
        at = path.find(value, at + 1)
    return at


@lru_cache(maxsize=4096)
def _checked_pattern(pattern: str) -> str:
    """A webhook's route is often made of a token from the configuration."""
    segments = pattern.split("/")
    return "/".join(each if all(map(is_word, _NAME_IN_PATTERN.findall(each))) else ANY for each in segments)
