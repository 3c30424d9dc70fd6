"""SQL without its literals."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rbsample.operations.sql import without_literals

CASES = {
    'SELECT "a".* FROM "a" WHERE "a"."id" = $1 LIMIT $2': 'SELECT "a".* FROM "a" WHERE "a"."id" = ? LIMIT ?',
    'SELECT 1 FROM t2 JOIN "b" ON "b"."x" = "t2"."y"': 'SELECT ? FROM t2 JOIN "b" ON "b"."x" = "t2"."y"',
    "SELECT\n  a\tFROM t -- secret\n WHERE b = 'it''s' /* secret */;": "SELECT a FROM t WHERE b = ? ;",
    "a = -1.5e-3 AND b = 0xFF AND c = .5 AND d = TRUE AND e IS NULL": (
        "a = ? AND b = ? AND c = ? AND d = ? AND e IS NULL"
    ),
    "a IN (1, 2, 3) AND b IN ($1,$2) AND c IN ('x')": "a IN (?) AND b IN (?) AND c IN (?)",
    """INSERT INTO "t" ("a", "b") VALUES (1, 'x'), (2, "y")""": 'INSERT INTO "t" ("a", "b") VALUES (?)',
    "a = E'x' AND b = x'00ff' AND c = N'x' AND d = _utf8mb4'x'": "a = ? AND b = ? AND c = ? AND d = ?",
    "SELECT $$it's$$, $tag$ $$ secret $tag$ FROM t": "SELECT ?, ? FROM t",
    'a = "secret" AND b LIKE "secret" AND c IN ("secret")': "a = ? AND b LIKE ? AND c IN (?)",
    "SELECT `a1` FROM `t` WHERE b #>> '{x}' = 'y' # secret": "SELECT `a1` FROM `t` WHERE b #>> ? = ?",
    r"a = 'x\' AND b = ' secret'": "a = ?…",
    "a /* /* */ secret */ b": "a …",
    "a # 'x\nsecret'": "a …",
    "a = 'cut in the secr": "a = ?",
    "a IN (1, 2, ": "a IN (?)",
    "SELECT \x1b[2J": "SELECT \\e[?",
}


@pytest.mark.parametrize(("sql", "expected"), CASES.items())
def test_literals_and_comments_go(sql, expected):
    assert without_literals(sql) == expected


def test_mysql_quotes_strings_with_either_mark():
    assert without_literals('SELECT "secret", `a` FROM t', True) == "SELECT ?, `a` FROM t"


def test_a_long_statement_keeps_its_tables():
    text = without_literals(f"SELECT {', '.join(f'column{n}' for n in range(300))} FROM orders WHERE id = 7")
    assert (text[:14], text[-24:], len(text)) == ("SELECT column0", "FROM orders WHERE id = ?", 1001)


QUOTINGS = {
    "standard": lambda text: "'" + text.replace("'", "''") + "'",
    "backslashes": lambda text: "'" + text.replace("\\", "\\\\").replace("'", "\\'") + "'",
    "dollars": lambda text: f"$q${text}$q$",
}
NOISE = st.text("'\"\\$`#-/* \n;", max_size=4)


@settings(max_examples=500, derandomize=True, deadline=None, database=None)
@given(st.sampled_from(list(QUOTINGS)), st.lists(st.tuples(NOISE, NOISE), min_size=1), st.integers(0, 200))
def test_no_literal_survives_however_it_is_quoted_or_cut(quoting, values, length):
    sql = " AND ".join(f"a = {QUOTINGS[quoting](f'{before}ZZ{after}')}" for before, after in values)
    assert "Z" not in without_literals(sql) + without_literals(sql[:length])
