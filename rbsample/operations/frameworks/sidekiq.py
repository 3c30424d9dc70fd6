"""Sidekiq's jobs, by class and job id."""

from collections.abc import Callable

from rbsample.operations.recogniser import Call, Description, Recogniser
from rbsample.privacy.shapes import well_formed_id
from rbsample.profile.frames import Frame
from rbsample.profile.operations import JOB
from rbsample.ruby.locals import Scope
from rbsample.ruby.objects.values import Values


class Sidekiq(Recogniser):
    kind = JOB

    def watches(self, frame: Frame, scope: Callable[[], Scope]) -> bool:
        return frame.name == "Sidekiq::Processor#dispatch" and "job_hash" in scope().names

    def subject(self, call: Call) -> int:
        return call.local("job_hash")

    def describe(self, values: Values, subject: int, naming: Call | None) -> Description | None:
        job = values.fetch_text(subject, ("class", "wrapped", "jid"))  # ActiveJob's class is "wrapped"
        return Description(job.get("wrapped") or job.get("class", ""), well_formed_id(job.get("jid", "")))
