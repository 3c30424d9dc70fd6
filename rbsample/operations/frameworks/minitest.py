"""Minitest's tests and specs, which include Rails' tests, as `Class#method`."""

from collections.abc import Callable

from rbsample.operations.recogniser import Call, Description, Recogniser
from rbsample.profile.frames import Frame
from rbsample.profile.operations import TEST
from rbsample.ruby.locals import Scope
from rbsample.ruby.objects.values import Values


class Minitest(Recogniser):
    kind = TEST

    def watches(self, frame: Frame, scope: Callable[[], Scope]) -> bool:
        return frame.name == "Minitest::Test#run"

    def describe(self, values: Values, subject: int, naming: Call | None) -> Description | None:
        suite = values.variables.class_of(subject)
        # The class that `describe` makes is anonymous, and keeps its description in @name.
        suite_name = values.module_name(suite) or values.text(values.variable(suite, "@name"))
        method = values.text(values.variable(subject, "@NAME"))
        return Description(f"{suite_name}#{method}" if suite_name and method else "")
