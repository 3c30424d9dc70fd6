"""The SQL that a thread is running."""

from contextlib import suppress

from rbsample.operations.recogniser import Call
from rbsample.privacy.sql import dialect_of, is_statement, without_literals
from rbsample.ruby.objects.values import Values
from rbsample.target.memory import BadMemory

_ADAPTERS = "ActiveRecord::ConnectionAdapters"
# Each has the statement as its first argument. Its receiver's class tells the dialect.
QUERY_METHODS = frozenset(
    {
        f"{_ADAPTERS}::AbstractAdapter#log",
        f"{_ADAPTERS}::DatabaseStatements#execute_intent",  # from Rails 8.2, a query runs outside `log`
        "Sequel::Database#log_connection_yield",
        "SQLite3::Database#execute",
        "Mysql2::Client#query",
    }
)

_MAX_BYTES = 4096


def query_of(values: Values, call: Call) -> str:
    """Empty if the call holds no text."""
    text, size = _statement(values, call)
    if not is_statement(text):  # a copy of a moving stack can be torn, and this may be any String
        text, size = _statement(values, call.as_it_is_now())
    return without_literals(text, dialect_of(values.class_name(call.frame.receiver)), size > _MAX_BYTES)


def _statement(values: Values, call: Call) -> tuple[str, int]:
    objects, statement = values.objects, call.first_argument()
    with suppress(BadMemory):
        return objects.raw_string(statement, _MAX_BYTES)
    statement = values.variable(statement, "@processed_sql")  # Rails 8.2 passes a QueryIntent
    is_text = objects.is_a(statement, "RUBY_T_STRING")
    return objects.raw_string(statement, _MAX_BYTES) if is_text else ("", 0)
