"""The SQL that a thread is running, with its literals replaced by `?`."""

import re
from contextlib import suppress
from functools import lru_cache

from rbsample.operations.recogniser import Call
from rbsample.profile.text import escape_control_chars
from rbsample.ruby.objects.values import Values
from rbsample.target.memory import BadMemory

# Each has the statement as its first argument.
QUERY_METHODS = frozenset(
    {
        "ActiveRecord::ConnectionAdapters::AbstractAdapter#log",
        "Sequel::Database#log_connection_yield",
        "SQLite3::Database#execute",
        "Mysql2::Client#query",
    }
)

_MAX_BYTES = 4096
_MAX_LENGTH = 1000
_CUT = "…"

_STATEMENT = re.compile(r"\s*(?:/\*|\(*(?:select|insert|update|delete|with|begin|commit)\b)", re.IGNORECASE)
# A quote or a comment that is never closed runs to the end, since the text may have been cut.
_TOKEN = re.compile(
    r"""
      (?P<space> \s+ | --[^\n]* | /\*.*?(?:\*/|\Z) | \#(?![>-])[^\n]* )
    | (?P<string> (?:[EeNnXxBb]|[Uu]&|_\w+)? '(?:[^']|'')*(?:'|\Z)
        | (?P<tag>\$(?:[^\W\d]\w*)?\$) .*? (?:(?P=tag)|\Z) )
    | (?P<quoted> "(?:[^"]|"")*(?:"|\Z) )
    | (?P<number> \$\d+ | \.?\d(?:[eE][-+]\d|[\w.])* | (?i:true|false)\b )
    | (?P<word> [^\W\d][\w$]* | `[^`]*` )
    | (?P<other> . )
    """,
    re.VERBOSE | re.DOTALL,
)
_BEFORE_A_VALUE = frozenset({"=", "<", ">", "|", "like", "ilike", "glob", "between", "then", "else", "is"})
_BEFORE_VALUES = frozenset({"in", "values"})
_IDENTIFIER = re.compile(r'"[\w$ .-]{1,64}"')
_SIGN = re.compile(r"(?<=[=<>(,])( ?)-\?")
_LIST = re.compile(r"\( ?\?(?: ?, ?\?)* ?(\)|,? ?$)")
_ROWS = re.compile(r"\(\?\)(?: ?, ?\(\?\))+")


def query_of(values: Values, call: Call) -> str:
    """Empty if the call holds no text."""
    text, size = _statement(values, call)
    if not _STATEMENT.match(text):  # a copy of a moving stack can be torn, and this may be any String
        text, size = _statement(values, call.as_it_is_now())
    is_mysql = '"' in text and bool(re.search("(?i)mysql|trilogy", values.class_name(call.frame.receiver)))
    return without_literals(text, is_mysql) + _CUT * (size > _MAX_BYTES)


def _statement(values: Values, call: Call) -> tuple[str, int]:
    objects, statement = values.objects, call.first_argument()
    with suppress(BadMemory):
        return objects.raw_string(statement, _MAX_BYTES)
    statement = values.variable(statement, "@processed_sql")  # Rails 8.2 passes a QueryIntent
    return objects.raw_string(statement, _MAX_BYTES) if statement else ("", 0)


@lru_cache(maxsize=512)
def without_literals(sql: str, quotes_are_strings: bool = False) -> str:
    """Also without comments, and with lists folded. Where dialects disagree, more is dropped, not less."""
    parts: list[str] = []
    previous, in_values = "", False
    for match in _TOKEN.finditer(sql):
        kind, text = match.lastgroup, match[0]
        if kind == "space":
            if parts and parts[-1] != " ":
                parts.append(" ")
            # PostgreSQL nests comments, and takes # for an operator.
            if text.count("/*") > 1 or (text[0] == "#" and "'" in text):
                parts.append(_CUT)
                break
            continue
        if kind in ("string", "quoted") and f"\\{text[-1]}" in text:
            parts.append(f"?{_CUT}")  # whether that backslash escapes the quote depends on the server
            break
        if kind == "quoted":  # SQLite takes "text" for a string where it names no column
            is_value = (in_values or previous in _BEFORE_A_VALUE) and previous != "."
            is_value = is_value and not sql.startswith(".", match.end())
            kind = "string" if quotes_are_strings or is_value or not _IDENTIFIER.fullmatch(text) else "word"
        elif kind == "word" and text.lower() != "null":
            in_values = text.lower() in _BEFORE_VALUES or (in_values and sql.startswith("(", match.end()))
        parts.append("?" if kind in ("string", "number") else text)
        previous = text.lower()
    text = _SIGN.sub(r"\1?", "".join(parts).rstrip())
    text = _ROWS.sub("(?)", _LIST.sub("(?)", text))
    return escape_control_chars(text if len(text) <= _MAX_LENGTH else _shortened(text))


def _shortened(text: str) -> str:
    """The middle goes, which is mostly a list of columns. The tables and conditions come last."""
    return f"{text[: _MAX_LENGTH // 4]}{_CUT}{text[-_MAX_LENGTH * 3 // 4 :]}"
