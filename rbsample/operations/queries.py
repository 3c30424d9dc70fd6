"""The SQL that a thread is running."""

from collections.abc import Callable
from typing import ClassVar

from rbsample.operations.recogniser import Copies, Description, Paths, Recogniser
from rbsample.privacy.sql import dialect_of, without_literals
from rbsample.profile.frames import Frame
from rbsample.profile.operations import QUERY_TAG
from rbsample.ruby.locals import Scope
from rbsample.ruby.paths import FIRST_ARGUMENT, SELF

_ADAPTERS = "ActiveRecord::ConnectionAdapters"
_METHODS = frozenset(
    {
        f"{_ADAPTERS}::AbstractAdapter#log",
        f"{_ADAPTERS}::DatabaseStatements#execute_intent",  # from Rails 8.2, a query runs outside `log`
        "Sequel::Database#log_connection_yield",
        "SQLite3::Database#execute",
        "Mysql2::Client#query",
    }
)
_MAX_BYTES = 4096


class Query(Recogniser):
    kind = QUERY_TAG
    clues = tuple(name.partition("#")[2] for name in _METHODS)
    identity: ClassVar[Paths] = {
        "subject": FIRST_ARGUMENT.address(),
        "sql": FIRST_ARGUMENT.raw_text(_MAX_BYTES),
        "intent": FIRST_ARGUMENT.variable("@processed_sql").raw_text(_MAX_BYTES),  # Rails 8.2
    }
    details: ClassVar[Paths] = {"adapter": SELF.its_class().name()}

    def watches(self, frame: Frame, scope: Callable[[], Scope]) -> bool:
        return frame.name in _METHODS

    def describe(self, copies: Copies) -> Description | None:
        text, is_cut = copies["sql"] or copies["intent"] or ("", False)
        return Description(without_literals(text, dialect_of(copies["adapter"] or ""), is_cut))
