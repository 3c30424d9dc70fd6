"""Rake's tasks, as `rake db:migrate`."""

from collections.abc import Callable
from typing import ClassVar

from rbsample.operations.recogniser import Copies, Description, Paths, Recogniser
from rbsample.profile.frames import Frame
from rbsample.profile.operations import TASK
from rbsample.ruby.locals import Scope
from rbsample.ruby.paths import SELF


class Rake(Recogniser):
    kind = TASK
    yields_to_inner = True  # a task often runs tests, a job worker or other tasks
    clues = ("execute",)
    details: ClassVar[Paths] = {"name": SELF.variable("@name").text()}

    def watches(self, frame: Frame, scope: Callable[[], Scope]) -> bool:
        return frame.name == "Rake::Task#execute"

    def describe(self, copies: Copies) -> Description | None:
        return Description(f"rake {copies['name']}" if copies["name"] else "")
