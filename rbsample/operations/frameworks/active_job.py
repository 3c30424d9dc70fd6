"""ActiveJob's jobs under any queue adapter, by class and job id."""

from collections.abc import Callable

from rbsample.operations.recogniser import Call, Description, Recogniser
from rbsample.privacy.shapes import well_formed_id
from rbsample.profile.frames import Frame
from rbsample.profile.operations import JOB
from rbsample.ruby.locals import Scope
from rbsample.ruby.objects.values import Values


class ActiveJob(Recogniser):
    kind = JOB

    def watches(self, frame: Frame, scope: Callable[[], Scope]) -> bool:
        """Several of its modules wrap the method, and which is outermost depends on the version."""
        owner, _, method = frame.name.partition("#")
        return method == "perform_now" and owner.startswith("ActiveJob::") and "ClassMethods" not in owner

    def describe(self, values: Values, subject: int, naming: Call | None) -> Description | None:
        job_id = values.text(values.variable(subject, "@job_id"))
        return None if job_id is None else Description(values.class_name(subject), well_formed_id(job_id))
