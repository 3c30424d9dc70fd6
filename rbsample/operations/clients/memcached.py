"""Requests to memcached through Dalli, by what they do. Keys and values are never read."""

from typing import ClassVar

from rbsample.operations.recogniser import ByName, Copies, Description, Paths
from rbsample.privacy.shapes import is_word
from rbsample.profile.operations import CALL_TAG
from rbsample.ruby.paths import FIRST_ARGUMENT, SELF


class Dalli(ByName):
    kind = CALL_TAG
    yields_to_outer = True
    methods = ("Dalli::Client#perform", "Dalli::Protocol::Base#request")  # the first also connects
    identity: ClassVar[Paths] = {
        "subject": SELF.address(),
        "action": FIRST_ARGUMENT.text(),
        "splat": FIRST_ARGUMENT.item(0).text(),
    }

    def describe(self, copies: Copies) -> Description | None:
        action = copies["action"] or copies["splat"] or ""
        return Description(f"memcached {action}" if is_word(action) else "memcached")


class DalliMulti(ByName):
    kind = CALL_TAG
    methods = ("Dalli::Client#get_multi",)

    def describe(self, copies: Copies) -> Description | None:
        return Description("memcached get_multi")
