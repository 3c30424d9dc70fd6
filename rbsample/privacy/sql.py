"""SQL with its literals replaced by `?`, and without its comments."""

import re
from collections.abc import Iterator
from functools import lru_cache

from rbsample.privacy.shapes import FOLDED
from rbsample.privacy.sql_tokens import Dialect, Token, tokens_of
from rbsample.profile.text import escape_control_chars

NOT_SQL = "(not SQL)"

_MAX_LENGTH = 1000
_ADAPTERS = {
    Dialect.POSTGRESQL: re.compile("postg|cockroach|redshift", re.IGNORECASE),
    Dialect.MYSQL: re.compile("mysql|trilogy|maria", re.IGNORECASE),
    Dialect.SQLITE: re.compile("sqlite|amalgalite", re.IGNORECASE),
}


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_VERBS = _words(
    "abort alter analyze attach begin call check checkpoint close cluster comment commit copy create "
    "deallocate declare delete desc describe detach discard do drop end exec execute explain fetch flush "
    "grant insert kill listen load lock merge move notify optimize pragma prepare refresh reindex release "
    "rename repair replace reset revoke rollback savepoint select set show start table truncate unlisten "
    "unlock update upsert use vacuum values with xa"
)
# In a statement about settings or accounts, a value needs no quotes. These words begin the values.
_SETTING = re.compile(
    r"set|pragma|attach|vacuum into|grant|revoke|use|(?:un)?listen|notify"
    r"|(?:create|alter|drop|rename) (?:user|role|system|database|server)"
)
_BEFORE_SETTINGS = _words(
    "= ( to from into attach use listen unlisten notify user role database server authorization"
)
_IN_SETTINGS = _words(
    "as by default exists identified if login not null off on password set superuser to via with"
)
_BEFORE_A_NAME = _words("from join into update table index view trigger column references savepoint as")
_AFTER_ASSIGNMENTS = _words("from where returning order limit on when")
_SIGN = re.compile(r"(?<=[=<>(,])( ?)-\?")
_LIST = re.compile(r"\( ?\?(?: ?, ?\?)* ?(\)|,? ?$)")
_ROWS = re.compile(r"\(\?\)(?: ?, ?\(\?\))+")
_START = re.compile(r"[\s(]*(?:(/\*|--)|([a-z]+))", re.IGNORECASE)
_SEQUEL_CONNECTION = re.compile(r"\A\(conn: \d+\) ")


@lru_cache(maxsize=64)
def dialect_of(adapter: str) -> Dialect:
    """By the name of the class that runs the query."""
    return next((dialect for dialect, name in _ADAPTERS.items() if name.search(adapter)), Dialect.UNKNOWN)


def is_statement(text: str) -> bool:
    start = _START.match(_SEQUEL_CONNECTION.sub("", text))
    return bool(start and (start[1] or start[2].lower() in _VERBS))


@lru_cache(maxsize=512)
def without_literals(sql: str, dialect: Dialect, is_cut: bool = False) -> str:
    """With lists folded. `is_cut`: this is only the start of the statement."""
    parts: list[str] = []
    for statement in _statements(tokens_of(_SEQUEL_CONNECTION.sub("", sql), dialect)):
        verb = next((token.key for token in statement if token.key != "("), FOLDED)
        if verb not in _VERBS and (parts or verb != FOLDED):  # Sequel's logger appends values after a `;`
            parts = parts or [NOT_SQL]
            break
        parts += (" " * token.follows_space + text for token, text in _masked(statement))
    text = _SIGN.sub(r"\1?", "".join(parts).strip())
    text = _ROWS.sub("(?)", _LIST.sub("(?)", text))
    if len(text) > _MAX_LENGTH:  # the middle is mostly a list of columns. The tables and conditions come last
        text = f"{text[: _MAX_LENGTH // 4]}{FOLDED}{text[-_MAX_LENGTH * 3 // 4 :]}"
    return escape_control_chars(text + FOLDED * (is_cut and not text.endswith(FOLDED)))


def _statements(tokens: Iterator[Token]) -> Iterator[list[Token]]:
    statement = []
    for token in tokens:
        statement.append(token)
        if token.key == ";":
            yield statement
            statement = []
    if statement:
        yield statement


def _masked(statement: list[Token]) -> Iterator[tuple[Token, str]]:
    keys = ["", "", "", *(token.key for token in statement), ""]
    is_setting = bool(_SETTING.fullmatch(keys[3]) or _SETTING.fullmatch(" ".join(keys[3:5])))
    in_values = in_columns = False
    depth, assignments_depth = 0, None
    for at, token in enumerate(statement):
        before, after, key = keys[at : at + 3], keys[at + 4], token.key
        if token.kind == "literal":
            is_value = True
        elif token.kind == "mark":
            is_value = False
        elif in_values:
            is_value = key not in _IN_SETTINGS
        elif token.kind == "name_or_string":
            is_assigned = depth == assignments_depth and before[-1] in ("set", ",") and after == "="
            is_value = not (in_columns or is_assigned or _must_be_a_name(before, after))
        else:
            is_value = _is_bare_value(before, after, key, keys[3])
        yield token, "?" if is_value else token.text
        in_values = in_values or (is_setting and key in _BEFORE_SETTINGS)
        depth += (key == "(") - (key == ")")
        if key == "(":
            in_columns = before[-2] == "into" and after not in ("select", "with", "values")
        elif key == ")":
            in_columns = False
        elif key == "set":
            assignments_depth = depth
        elif key in _AFTER_ASSIGNMENTS and depth == assignments_depth:
            assignments_depth = None


def _must_be_a_name(before: list[str], after: str) -> bool:
    """SQLite takes "text" for a string wherever it could be one and names no column."""
    return "." in (before[-1], after) or (before[-1] in _BEFORE_A_NAME and before[-2] != "distinct")


def _is_bare_value(before: list[str], after: str, key: str, verb: str) -> bool:
    if before[-2:] == ["identified", "by"]:
        return True
    is_default = before[-1] == "default" and verb in ("create", "alter")  # SQLite takes a word for a string
    return is_default and after != "(" and not key.startswith(("null", "current_", "char", "collate"))
