"""ActiveJob's jobs under any queue adapter, by class and job id."""

from collections.abc import Callable
from typing import ClassVar

from rbsample.operations.recogniser import Copies, Description, Paths, Recogniser
from rbsample.profile.frames import Frame
from rbsample.profile.operations import JOB
from rbsample.ruby.locals import Scope
from rbsample.ruby.paths import SELF


def is_wrapper(class_name: str) -> bool:
    """Whether a queue's job only runs ActiveJob's, which then count in its place."""
    return "ActiveJob::" in class_name and class_name.endswith(("::JobWrapper", "::Consumer"))


class ActiveJob(Recogniser):
    kind = JOB
    clues = ("perform_now",)
    family = "active job"
    details: ClassVar[Paths] = {"class": SELF.its_class().name(), "id": SELF.variable("@job_id").text()}

    def watches(self, frame: Frame, scope: Callable[[], Scope]) -> bool:
        """Several of its modules wrap the method, and which is outermost depends on the version."""
        owner, _, method = frame.name.partition("#")
        return method == "perform_now" and owner.startswith("ActiveJob::") and "ClassMethods" not in owner

    def describe(self, copies: Copies) -> Description | None:
        return None if copies["id"] is None else Description(copies["class"] or "", copies["id"])
