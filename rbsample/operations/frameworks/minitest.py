"""Minitest's tests and specs, which include Rails' tests, as `Class#method`."""

from collections.abc import Callable
from typing import ClassVar

from rbsample.operations.recogniser import Copies, Description, Paths, Recogniser
from rbsample.profile.frames import Frame
from rbsample.profile.operations import TEST
from rbsample.ruby.locals import Scope
from rbsample.ruby.paths import SELF


class Minitest(Recogniser):
    kind = TEST
    clues = ("run",)
    details: ClassVar[Paths] = {
        "class": SELF.its_class().name(),
        "description": SELF.its_class().variable("@name").text(),  # `describe` makes an anonymous class
        "method": SELF.variable("@NAME").text(),
    }

    def watches(self, frame: Frame, scope: Callable[[], Scope]) -> bool:
        return frame.name == "Minitest::Test#run"

    def describe(self, copies: Copies) -> Description | None:
        suite, method = copies["class"] or copies["description"], copies["method"]
        return Description(f"{suite}#{method}" if suite and method else "")
