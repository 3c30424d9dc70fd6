"""Queries that real databases accept, with a marker in every literal."""

import json
import random
import re
import subprocess

import pytest

from rbsample.privacy.sql import dialect_of, without_literals
from rbsample.privacy.sql_tokens import Dialect
from tests.operations.support import debian, threads_once, wait_for
from tests.support.scripts import script

MARKER, NUMBER = "zq", "7373"
NOISE = [
    "'",
    '"',
    "\\",
    "$$",
    "`",
    "#",
    "--",
    "-- ",
    "/*",
    "*/",
    " ",
    "\n",
    "\r",
    ";",
    "[",
    "]",
    ".",
    "é",
    "(",
]
STATEMENTS = 1500


def doubled(mark):
    return lambda text: mark + text.replace(mark, mark * 2) + mark


def escaped(mark):
    return lambda text: mark + text.replace("\\", "\\\\").replace(mark, f"\\{mark}") + mark


def prefixed(prefix, quote):
    return lambda text: prefix + quote(text)


def mysql_doubled(mark):
    return lambda text: doubled(mark)(text.replace("\\", "\\\\"))


def line_comment(start):
    return lambda text: start + text.replace("\n", "").replace("\r", "") + "\n"


def block_comment(text):
    return f"/* {text.replace('*', '')} */"


STRINGS = {
    "sqlite": [doubled("'"), doubled('"'), doubled('"'), lambda _: f"x'{NUMBER}'"],
    "postgres": [
        doubled("'"),
        prefixed("N", doubled("'")),
        prefixed("E", escaped("'")),
        prefixed("U&", mysql_doubled("'")),
        lambda text: f"$q${text}$q$",
        lambda text: f"$${text.replace('$', '')}$$",
        lambda text: "E'a'\n" + escaped("'")(text),
    ],
    "mariadb": [
        *(quote(mark) for quote in (escaped, mysql_doubled) for mark in "'\""),
        prefixed("_utf8mb4", escaped("'")),
        prefixed("N", escaped("'")),
        lambda text: f"/*!50000 {escaped(chr(39))(text)} */",
        lambda _: f"0x{NUMBER}",
    ],
}
COMMENTS = {
    "sqlite": [line_comment("--"), block_comment, lambda text: f"--\r{text.replace(chr(10), '')}\n"],
    "postgres": [line_comment("--"), block_comment, lambda text: f"/* /* */ {MARKER} */", lambda _: "--'\r"],
    "mariadb": [
        line_comment("-- "),
        line_comment("#"),
        line_comment("#-"),
        line_comment("#>"),
        block_comment,
    ],
}
NAMES = {
    "sqlite": [doubled("`"), lambda text: f"[{text.replace(']', '')}]", doubled('"')],
    "postgres": [doubled('"')],
    "mariadb": [doubled("`")],
}
# S is a string, N a number, A an alias, C a condition, and ~ a comment or nothing.
CONDITIONS = [
    "a = S", "S=a", "lower(a) = lower(S)", "a BETWEEN S AND S", "a IN (S, S)", "a NOT LIKE concat_or_bars",
    "CASE S WHEN S THEN S ELSE S END = a", "replace(a, S, S) <> a", "n > -N", "n = N.N", "n < Ne-1",
    "(S, S) = (a, a)", "coalesce(a,~S) = a", "NOT (C OR ~C)", "C AND~ C",
]  # fmt: skip
OWN_CONDITIONS = {
    "sqlite": ["a GLOB S", "a IS NOT DISTINCT FROM S", "a IS S", "S COLLATE nocase = a", "S"],
    "postgres": ["n # N = n", "a IS DISTINCT FROM S", "a = ANY(ARRAY[S, S])", "position(S in a) = n"],
    "mariadb": ["n--N = n AND a = S", "a = S S", "n--1 = length(S)", "trim(S FROM a) = a"],
}
SHAPES = [
    "SELECT S AS A, ~S FROM t WHERE C",
    "~SELECT a AS A FROM t WHERE C ORDER BY lower(S) LIMIT N",
    "INSERT INTO t (a, n) VALUES (S, N), (S, N)",
    "INSERT INTO t (a) SELECT S FROM t WHERE n = N AND C LIMIT 1",
    "UPDATE t SET a = S, n = CASE WHEN C THEN N END WHERE C",
    "DELETE FROM t WHERE C~",
    "SELECT count(*) FROM t JOIN (SELECT S AS A) u ON C",
]
OWN_SHAPES = {
    "sqlite": [
        "SELECT a FROM words WHERE a MATCH lower(S) AND 0",
        "UPDATE t SET a = S RETURNING a, S = a",
        "UPDATE t SET a = (SELECT max(a, S = a)) WHERE C",
        f"PRAGMA key = {MARKER}",
    ],
    "postgres": [
        f"SET app.tenant = {MARKER}",
        f'SET app.tenant TO "{MARKER}"',
        "DO $do$BEGIN PERFORM S; END$do$",
    ],
    "mariadb": ["SET @a = S", "SELECT a FROM t WHERE MATCH(a) AGAINST(lower(S) IN BOOLEAN MODE) AND 0"],
}

RUN = """
require "json"
require "sequel"
DB = Sequel.connect(ARGV[0])
DB.run "CREATE TABLE t(a text, n integer)"
DB.run "CREATE VIRTUAL TABLE words USING fts4(a)" if DB.database_type == :sqlite
errors = JSON.parse($stdin.read).map { |sql| DB.run(sql) rescue $!.message.scrub }
print JSON.generate([DB.class.name, errors])
"""


def statement(database, chance):
    def text(middle):
        return "".join([*chance.choices(NOISE, k=chance.randrange(3)), middle, *chance.choices(NOISE, k=2)])

    def expand(shape):
        """Each placeholder stands alone, but for a number's."""
        bars = "concat(S, S)" if database == "mariadb" else "S || S"
        return re.sub(r"\b[SAC]\b|\bN(?=\b|e-)|~", fill, shape.replace("concat_or_bars", bars))

    def fill(match):
        if match[0] == "C":
            return expand(chance.choice(CONDITIONS + OWN_CONDITIONS[database]))
        if match[0] == "A":
            return chance.choice(NAMES[database])(text("name"))
        if match[0] == "~":
            return f" {chance.choice(COMMENTS[database])(text(MARKER))}" if chance.random() < 0.5 else ""
        return NUMBER if match[0] == "N" else chance.choice(STRINGS[database])(text(MARKER))

    return expand(chance.choice(SHAPES * 3 + OWN_SHAPES[database]))


@pytest.fixture
def url(request, database):
    if database == "postgres":
        return f"postgres://test@127.0.0.1:{request.getfixturevalue(database).port}/postgres"
    return "sqlite:/" if database == "sqlite" else request.getfixturevalue(database)


@pytest.mark.parametrize("database", STRINGS)
def test_no_literal_of_a_statement_that_the_database_accepts_survives(database, url):
    chance = random.Random(1)
    statements = [statement(database, chance) for _ in range(STATEMENTS)]
    command = [debian("ruby"), "-Ku", "-e", RUN, url]
    done = subprocess.run(
        command, input=json.dumps(statements), stdout=subprocess.PIPE, text=True, check=True
    )
    adapter, errors = json.loads(done.stdout)
    accepted = [sql for sql, error in zip(statements, errors, strict=True) if not error]
    assert len(accepted) > 0.9 * STATEMENTS, list(filter(None, errors))[:20]
    assert dialect_of(adapter) is not Dialect.UNKNOWN
    for sql in accepted:
        for dialect in (dialect_of(adapter), Dialect.UNKNOWN):
            shown = without_literals(sql, dialect) + without_literals(
                sql[: chance.randrange(len(sql))], dialect
            )
            assert not re.search(f"{MARKER}|{NUMBER}", shown), (dialect, sql, shown)
    whole = [sql for sql in accepted if "…" not in without_literals(sql, dialect_of(adapter))]
    assert len(whole) > len(accepted) / 3  # so it is not by giving up that they pass


def query_once(program):
    (thread,) = threads_once(program.pid, lambda it: it[0]["waits_on"] and it[0]["query"])
    return thread["query"]


def test_sequel_with_a_logger_appends_the_bound_values(start, postgres):
    source = """
    db = Sequel.connect(ARGV[0], loggers: [Logger.new(File::NULL)], log_connection_info: true)
    db.extension :pg_auto_parameterize
    db.select(Sequel.function(:pg_sleep, 100), Sequel.cast("planted", String).as(:name)).all
    """
    url = f"postgres://test@127.0.0.1:{postgres.port}/postgres"
    program = start(debian("ruby"), "-rsequel", "-rlogger", "-e", source, url)
    wait_for(lambda: "pg_sleep" in query_once(program))
    assert query_once(program) == 'SELECT pg_sleep(?::int4), CAST(? AS text) AS "name";'


def test_a_query_intent_that_runs_outside_log(start, ruby):
    source = """
    module ActiveRecord; module ConnectionAdapters
      class QueryIntent; def initialize(sql) @processed_sql = sql end end
      module DatabaseStatements; def execute_intent(intent) ready end end
      class TrilogyAdapter; include DatabaseStatements end
      TrilogyAdapter.new.execute_intent(QueryIntent.new('SELECT `a` FROM t WHERE b = "t".c'))
    end end
    """
    assert query_once(script(start, ruby, source)) == "SELECT `a` FROM t WHERE b = ?.c"
