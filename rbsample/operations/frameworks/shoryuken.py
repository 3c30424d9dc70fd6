"""Shoryuken's jobs, by the class of their worker."""

from typing import ClassVar

from rbsample.operations.frameworks.active_job import is_wrapper
from rbsample.operations.recogniser import ByName, Copies, Description, Paths
from rbsample.profile.operations import JOB
from rbsample.ruby.paths import SELF

_WORKER = SELF.variable("@_worker")  # a new one for each message or batch


class Shoryuken(ByName):
    kind = JOB
    methods = ("Shoryuken::Processor#process",)
    identity: ClassVar[Paths] = {"subject": _WORKER.address()}
    details: ClassVar[Paths] = {"class": _WORKER.its_class().name()}

    def describe(self, copies: Copies) -> Description | None:
        name = copies["class"] or ""
        return None if is_wrapper(name) else Description(name)
