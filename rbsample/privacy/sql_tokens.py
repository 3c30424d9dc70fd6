"""SQL split into tokens, as each database splits it."""

import re
from collections.abc import Iterator
from enum import Enum
from functools import cache
from typing import NamedTuple

from rbsample.privacy.shapes import FOLDED


class Dialect(Enum):
    POSTGRESQL = "PostgreSQL"
    MYSQL = "MySQL"
    SQLITE = "SQLite"
    UNKNOWN = "unknown"


class Token(NamedTuple):
    kind: str  # literal, word, name (in quotes), name_or_string or mark
    text: str
    follows_space: bool
    key: str  # the text of a word or a mark, in lower case


def _quoted(mark: str) -> str:
    """One that is never closed runs to the end, since the text may have been cut."""
    return rf"{mark}(?:[^{mark}]|{mark}{mark})*(?:{mark}|\Z)"


def _has_escaped_quote(mark: str) -> str:
    """Whether a backslash escapes the quote depends on a setting of the server's."""
    return rf"{mark}(?:[^{mark}\\]|{mark}{mark}|\\[^{mark}])*\\{mark}"


_LETTER = r"[A-Za-z_\x80-\U0010ffff]"
_IN_WORD = r"[\w$\x80-\U0010ffff]"
_SINGLE, _DOUBLE = "'", '"'
_PREFIX = r"(?:[EeNnXxBb]|[Uu]&|_\w+)?"
_STRING = _PREFIX + _quoted(_SINGLE)
_ESCAPED = _PREFIX + _has_escaped_quote(_SINGLE)
_DOLLARS = rf"\$(?:{_LETTER}(?:{_LETTER}|\d)*)?\$"
_BLOCK_COMMENT = r"/\*.*?(?:\*/|\Z)"
_NESTED_COMMENT = r"/\*(?:(?!\*/).)*?/\*"
_BRACKETS = r"\[[^\]]*(?:\]|\Z)"
_NEVER = "(?!)"


class _Syntax(NamedTuple):
    doubt: str  # where it can't be told what the server makes of the rest
    comment: str
    literal: str
    name: str
    name_or_string: str = _NEVER


_SYNTAX = {
    Dialect.POSTGRESQL: _Syntax(
        doubt=f"{_ESCAPED}|{_NESTED_COMMENT}",
        comment=r"--[^\n\r]*",
        literal=rf"{_STRING}|(?P<tag>{_DOLLARS}).*?(?:(?P=tag)|\Z)",
        name=_quoted(_DOUBLE),
    ),
    Dialect.MYSQL: _Syntax(
        # The server runs what is in /*! */, where a string may hold the comment's end.
        doubt=rf"""{_ESCAPED}|{_has_escaped_quote(_DOUBLE)}|{_DOLLARS}|/\*M?[!+](?:(?!\*/).)*?(?:['"`#]|--|/\*)""",
        comment=r"(?:--(?=[\x00- \x7f]|\Z)|#)[^\n]*",
        literal=f"{_STRING}|{_quoted(_DOUBLE)}",
        name=_quoted("`"),
    ),
    Dialect.SQLITE: _Syntax(
        doubt=rf"[$@:#](?:{_IN_WORD}|::)+\(",  # a parameter in Tcl's manner, which may hold a quote
        comment=r"--[^\n]*",
        literal=_STRING,
        name=f"{_quoted('`')}|{_BRACKETS}",
        name_or_string=_quoted(_DOUBLE),
    ),
    Dialect.UNKNOWN: _Syntax(
        doubt=rf"""{_ESCAPED}|{_has_escaped_quote(_DOUBLE)}|{_NESTED_COMMENT}|{_DOLLARS}|#|--\S|--[^\n]*\r(?!\n)"""
        r"""|/\*M?!|[Nn]?[Qq]'|'''|\"\"\"|`(?![\w ]*`)|\[(?![\w ]*\])""",
        comment=r"--[^\n]*",
        literal=_STRING,
        name=r"`[\w ]*`",
        name_or_string=_quoted(_DOUBLE),
    ),
}


def tokens_of(sql: str, dialect: Dialect) -> Iterator[Token]:
    """Without spaces and comments. Where the rest is in doubt, `…` takes its place."""
    follows_space = False
    for match in _pattern(dialect).finditer(sql):
        kind, text = match.lastgroup or "", match[0]
        if kind == "doubt":
            yield Token("mark", FOLDED, follows_space, FOLDED)
            return
        if kind != "space":
            yield Token(kind, text, follows_space, text.lower() if kind in ("word", "mark") else "")
        follows_space = kind == "space"


@cache
def _pattern(dialect: Dialect) -> re.Pattern[str]:
    syntax = _SYNTAX[dialect]
    number = rf"[$?]\d+|\.?\d(?:[eE][-+]\d|[\w.])*|(?i:true|false)(?!{_IN_WORD})"
    kinds = {
        "doubt": syntax.doubt,
        "space": rf"[ \t-\r]+|{_BLOCK_COMMENT}|{syntax.comment}",
        "literal": f"{syntax.literal}|{number}",
        "name": syntax.name,
        "name_or_string": syntax.name_or_string,
        "word": f"{_LETTER}{_IN_WORD}*",
        "mark": ".",
    }
    return re.compile("|".join(f"(?P<{kind}>{pattern})" for kind, pattern in kinds.items()), re.DOTALL)
