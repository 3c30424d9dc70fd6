"""RSpec's examples, by full description and place."""

from collections.abc import Callable
from typing import ClassVar

from rbsample.operations.recogniser import Copies, Description, Paths, Recogniser
from rbsample.profile.frames import Frame
from rbsample.profile.operations import TEST
from rbsample.ruby.locals import Scope
from rbsample.ruby.paths import SELF


class RSpec(Recogniser):
    kind = TEST
    clues = ("run",)
    details: ClassVar[Paths] = {
        key: SELF.variable("@metadata").key(key).text() for key in ("full_description", "location")
    }

    def watches(self, frame: Frame, scope: Callable[[], Scope]) -> bool:
        return frame.name == "RSpec::Core::Example#run"

    def describe(self, copies: Copies) -> Description | None:
        return Description((copies["full_description"] or "").strip(), copies["location"] or "")
