"""Sidekiq's jobs, by class and job id."""

from collections.abc import Callable
from typing import ClassVar

from rbsample.operations.recogniser import Copies, Description, Paths, Recogniser
from rbsample.profile.frames import Frame
from rbsample.profile.operations import JOB
from rbsample.ruby.locals import Scope
from rbsample.ruby.paths import local


class Sidekiq(Recogniser):
    kind = JOB
    clues = ("dispatch",)
    identity: ClassVar[Paths] = {
        "job": local("job_hash").address(),
        "jid": local("job_hash").key("jid").text(),
    }
    details: ClassVar[Paths] = {key: local("job_hash").key(key).text() for key in ("class", "wrapped")}

    def watches(self, frame: Frame, scope: Callable[[], Scope]) -> bool:
        return frame.name == "Sidekiq::Processor#dispatch" and "job_hash" in scope().names

    def describe(self, copies: Copies) -> Description | None:
        """ActiveJob's class is "wrapped"."""
        return Description(copies["wrapped"] or copies["class"] or "", copies["jid"] or "")
