"""The SQL that a thread is running."""

from typing import ClassVar

from rbsample.operations.recogniser import ByName, Copies, Description, Paths
from rbsample.privacy.shapes import is_word
from rbsample.privacy.sql import dialect_of, without_literals
from rbsample.privacy.sql_tokens import Dialect
from rbsample.profile.operations import QUERY_TAG
from rbsample.ruby.paths import FIRST_ARGUMENT, SELF, argument

_ADAPTERS = "ActiveRecord::ConnectionAdapters"
_MAX_BYTES = 4096


class Query(ByName):
    kind = QUERY_TAG
    methods = (
        f"{_ADAPTERS}::AbstractAdapter#log",
        f"{_ADAPTERS}::DatabaseStatements#execute_intent",  # from Rails 8.2, a query runs outside `log`
        "Sequel::Database#log_connection_yield",
        "SQLite3::Database#execute",
        "Mysql2::Client#query",
    )
    identity: ClassVar[Paths] = {
        "subject": FIRST_ARGUMENT.address(),
        "sql": FIRST_ARGUMENT.raw_text(_MAX_BYTES),
        "intent": FIRST_ARGUMENT.variable("@processed_sql").raw_text(_MAX_BYTES),  # Rails 8.2
    }
    details: ClassVar[Paths] = {"adapter": SELF.its_class().name()}

    def describe(self, copies: Copies) -> Description | None:
        text, is_cut = copies["sql"] or copies["intent"] or ("", False)
        return Description(without_literals(text, dialect_of(copies["adapter"] or ""), is_cut))


def _in_pg(*names: str) -> tuple[str, ...]:
    return tuple(f"PG::Connection#{prefix}{name}" for name in names for prefix in ("", "async_", "sync_"))


class PgQuery(ByName):
    """The pg gem's methods are in C."""

    kind = QUERY_TAG
    yields_to_outer = True
    methods = _in_pg("exec", "exec_params")
    identity: ClassVar[Paths] = {
        "subject": argument(0).address(),
        "sql": argument(0).raw_text(_MAX_BYTES),
        "splat": argument(0).item(0).raw_text(_MAX_BYTES),  # from Ruby 3.3, `exec(*all)` leaves its Array
    }

    def describe(self, copies: Copies) -> Description | None:
        text, is_cut = copies["sql"] or copies["splat"] or ("", False)
        return Description(without_literals(text, Dialect.POSTGRESQL, is_cut))


class PgStatement(PgQuery):
    """Only the server has the SQL of a prepared statement."""

    methods = _in_pg("exec_prepared")

    def describe(self, copies: Copies) -> Description | None:
        name, _ = copies["sql"] or copies["splat"] or ("", False)
        return Description(f"EXECUTE {name if is_word(name) else '?'}", fallback="EXECUTE ?")
