"""The batches that Karafka consumes, by the class of their consumer."""

from typing import ClassVar

from rbsample.operations.frameworks.active_job import is_wrapper
from rbsample.operations.recogniser import ByName, Copies, Description, Paths
from rbsample.profile.operations import JOB
from rbsample.ruby.paths import SELF


class Karafka(ByName):
    kind = JOB
    methods = ("Karafka::BaseConsumer#on_consume",)
    identity: ClassVar[Paths] = {"subject": SELF.address(), "batch": SELF.variable("@messages").address()}
    details: ClassVar[Paths] = {"class": SELF.its_class().name()}

    def describe(self, copies: Copies) -> Description | None:
        name = copies["class"] or ""
        return None if is_wrapper(name) else Description(name)
