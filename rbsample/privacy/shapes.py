"""What text looks like: a word of a program, or the id of a request."""

import re
from functools import lru_cache

FOLDED = "…"

_PART = r"(?:[a-z]{1,24}(?:[A-Z][a-z]{2,24})*|(?:[A-Z][a-z]{2,24})+|[A-Z]{1,8})"
_WORD = re.compile(rf"[-_]*\d?{_PART}(?:\d{{1,3}}[a-z]{{0,8}})?(?:[-_]+(?:{_PART}\d{{0,3}}|\d{{1,2}}))*")
_SHOUTED_AND_NUMBERED = re.compile(r"[A-Z]{4}\d")
_MAX_WORD = 64
_PHRASE = re.compile(r"[A-Za-z_]\w{0,99}", re.ASCII)
_PHRASE_PART = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+")
_NO_WORD = re.compile(r"\d{3}|[a-z]{25}|[A-Z]{9}[a-z]")
_ID = re.compile(
    r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|[0-9a-f]{24}|[0-9a-f]{32}|[0-7][0-9a-hjkmnp-tv-z]{25}",
    re.IGNORECASE,
)


@lru_cache(maxsize=4096)
def is_word(text: str) -> bool:
    """Whether it is spelled as programmers spell names, such as `sign_in` or `oauth2`, and no token is."""
    return len(text) <= _MAX_WORD and bool(_WORD.fullmatch(text)) and not _SHOUTED_AND_NUMBERED.search(text)


def is_phrase(text: str) -> bool:
    """Whether it is words run together, such as `GetUserByID`. A token has many lone letters and digits."""
    parts = _PHRASE_PART.findall(text) if _PHRASE.fullmatch(text) else []
    lone = sum(len(part) == 1 or part.isdigit() for part in parts)
    short = sum(len(part) <= 2 for part in parts)
    return bool(parts) and lone <= 2 and short <= 3 and not _NO_WORD.search(text)


def well_formed_id(text: str) -> str:
    """A UUID, a ULID, or the hexadecimal id of Sidekiq or nginx. A client may send anything in its place."""
    return text if _ID.fullmatch(text) else ""
