"""Resque's jobs, by class."""

from typing import ClassVar

from rbsample.operations.frameworks.active_job import is_wrapper
from rbsample.operations.recogniser import ByName, Copies, Description, Paths
from rbsample.profile.operations import JOB
from rbsample.ruby.paths import SELF


class Resque(ByName):
    kind = JOB
    methods = ("Resque::Job#perform",)
    ends_its_process = True  # by `exit!`, whose code is 1
    details: ClassVar[Paths] = {"class": SELF.variable("@payload").key("class").text()}

    def describe(self, copies: Copies) -> Description | None:
        name = copies["class"] or ""
        return None if is_wrapper(name) else Description(name)
