"""Whether a thread has a database transaction open."""

from typing import ClassVar

from rbsample.operations.recogniser import ByName, Copies, Description, Paths
from rbsample.profile.operations import TRANSACTION_TAG
from rbsample.ruby.paths import SELF

TRUE = 0x14  # as a VALUE, in every 64-bit Ruby
_OPEN = Description("open")


class Transaction(ByName):
    kind = TRANSACTION_TAG
    methods = ("Sequel::Database#_transaction", "PG::Connection#transaction")

    def describe(self, copies: Copies) -> Description | None:
        return _OPEN


class RecordTransaction(ByName):
    """Active Record puts BEGIN off until the first query."""

    kind = TRANSACTION_TAG
    methods = ("ActiveRecord::ConnectionAdapters::TransactionManager#within_new_transaction",)
    identity: ClassVar[Paths] = {
        "subject": SELF.address(),
        "has_begun": SELF.variable("@stack").item(0).variable("@materialized").address(),
    }

    def describe(self, copies: Copies) -> Description | None:
        return _OPEN if copies["has_begun"] == TRUE else None
