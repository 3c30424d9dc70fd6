"""SQL without its literals."""

import pytest

from rbsample.privacy.sql import dialect_of, without_literals
from rbsample.privacy.sql_tokens import Dialect

EVERYWHERE = {
    "SELECT\n  a\tFROM t -- secret\n WHERE b = 'it''s' /* secret */;": "SELECT a FROM t WHERE b = ? ;",
    "SELECT a = -1.5e-3, b = 0xFF, c = .5, TRUE, e IS NULL": "SELECT a = ?, b = ?, c = ?, ?, e IS NULL",
    "SELECT a IN (1, 2, 3), b IN ($1,$2), c IN ('x')": "SELECT a IN (?), b IN (?), c IN (?)",
    "SELECT E'x' + x'00ff' + N'x' + _utf8mb4'x'": "SELECT ? + ? + ? + ?",
    "SELECT a = 'cut in the secr": "SELECT a = ?",
    "SELECT a IN (1, 2, ": "SELECT a IN (?)",
    "SELECT \x1b": "SELECT \\e",
    '(conn: 88) SELECT $1; ["secret", #<Secret>]': "SELECT ?;",
    "BEGIN; UPDATE t SET a = b": "BEGIN; UPDATE t SET a = b",
    "CREATE USER jo IDENTIFIED BY secret": "CREATE USER ? IDENTIFIED BY ?",
    'SET app.tenant TO secret, "secret"': "SET app.tenant TO ?, ?",
    "PRAGMA key = secret": "PRAGMA key = ?",
    "CREATE TABLE t(a DEFAULT secret, b DEFAULT NULL)": "CREATE TABLE t(a DEFAULT ?, b DEFAULT NULL)",
    "my secret": "(not SQL)",
}
RECORDS = [  # as Active Record writes them
    'SELECT "a".* FROM "a" JOIN "b" ON "b"."x" = "a"."y" WHERE "a"."id" = ? LIMIT ?',
    'INSERT INTO "t" ("a", "b") VALUES (?)',
    'UPDATE "t" SET "a" = ?, "b" = ? WHERE "t"."id" = ?',
]
BY_DIALECT = {
    "PostgreSQLAdapter": {
        **dict(zip(RECORDS, RECORDS, strict=True)),
        "SELECT lower(\"name\"), a # 5, b #>> '{x}' FROM t": 'SELECT lower("name"), a # ?, b #>> ? FROM t',
        "SELECT $$it's$$, $tag$ $$ secret $tag$ FROM t": "SELECT ?, ? FROM t",
        r"SELECT 'x\', ' secret'": "SELECT …",
        "SELECT /* /* */ secret */ b": "SELECT …",
    },
    "Sequel::Mysql2::Database": {
        'SELECT "secret", `a` FROM t # secret': "SELECT ?, `a` FROM t",
        "SELECT n--1, 'a\nsecret' #-'\n, 'secret'": "SELECT n--?, ? , ?",
        "SELECT /*! '*/ secret' */": "SELECT …",
    },
    "SQLite3::Database": {
        **dict(zip(RECORDS, RECORDS, strict=True)),
        'SELECT lower("x"), "x"=a, a IS DISTINCT FROM "x"': "SELECT lower(?), ?=a, a IS DISTINCT FROM ?",
        r"SELECT [it's], 'secret\', 'secret' FROM t": "SELECT [it's], ?, ? FROM t",
        'INSERT INTO "t" SELECT "x", "x"=a': 'INSERT INTO "t" SELECT ?, ?=a',
    },
    "SQLServerAdapter": {
        "SELECT [t].[a], \"x\" FROM [t] WHERE a = N'secret'": "SELECT [t].[a], ? FROM [t] WHERE a = ?",
        "SELECT q'[it's secret]'": "SELECT …",
    },
}


@pytest.mark.parametrize("adapter", BY_DIALECT)
def test_literals_and_comments_go(adapter):
    cases = EVERYWHERE | BY_DIALECT[adapter]
    assert {sql: without_literals(sql, dialect_of(adapter)) for sql in cases} == cases


def test_a_long_statement_keeps_its_tables():
    sql = f"SELECT {', '.join(f'column{n}' for n in range(300))} FROM orders WHERE id = 7"
    text = without_literals(sql, Dialect.POSTGRESQL)
    assert (text[:14], text[-24:], len(text)) == ("SELECT column0", "FROM orders WHERE id = ?", 1001)
