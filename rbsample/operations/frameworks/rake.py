"""Rake's tasks, as `rake db:migrate`."""

from collections.abc import Callable

from rbsample.operations.recogniser import Call, Description, Recogniser
from rbsample.profile.frames import Frame
from rbsample.profile.operations import TASK
from rbsample.ruby.locals import Scope
from rbsample.ruby.objects.values import Values


class Rake(Recogniser):
    kind = TASK
    yields_to_inner = True  # a task often runs tests, a job worker or other tasks

    def watches(self, frame: Frame, scope: Callable[[], Scope]) -> bool:
        return frame.name == "Rake::Task#execute"

    def describe(self, values: Values, subject: int, naming: Call | None) -> Description | None:
        name = values.text(values.variable(subject, "@name"))
        return Description(f"rake {name}" if name else "")
