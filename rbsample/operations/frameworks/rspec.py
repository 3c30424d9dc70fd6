"""RSpec's examples, by full description and place."""

from collections.abc import Callable

from rbsample.operations.recogniser import Call, Description, Recogniser
from rbsample.profile.frames import Frame
from rbsample.profile.operations import TEST
from rbsample.ruby.locals import Scope
from rbsample.ruby.objects.values import Values


class RSpec(Recogniser):
    kind = TEST

    def watches(self, frame: Frame, scope: Callable[[], Scope]) -> bool:
        return frame.name == "RSpec::Core::Example#run"

    def describe(self, values: Values, subject: int, naming: Call | None) -> Description | None:
        metadata = values.fetch_text(values.variable(subject, "@metadata"), ("full_description", "location"))
        return Description(metadata.get("full_description", "").strip(), metadata.get("location", ""))
