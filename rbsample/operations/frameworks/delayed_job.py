"""Delayed Job's jobs, by their class or by the method that was delayed."""

from typing import ClassVar

from rbsample.operations.frameworks.active_job import is_wrapper
from rbsample.operations.recogniser import ByName, Copies, Description, Paths
from rbsample.profile.operations import JOB
from rbsample.ruby.paths import SELF

_PAYLOAD = SELF.variable("@payload_object")


class DelayedJob(ByName):
    kind = JOB
    methods = ("Delayed::Backend::Base#invoke_job",)
    identity: ClassVar[Paths] = {"subject": _PAYLOAD.address()}
    details: ClassVar[Paths] = {
        "class": _PAYLOAD.its_class().name(),
        "module": _PAYLOAD.variable("@object").name(),
        "receiver": _PAYLOAD.variable("@object").its_class().name(),
        "method": _PAYLOAD.variable("@method_name").text(),
    }

    def describe(self, copies: Copies) -> Description | None:
        name, method = copies["class"] or "", copies["method"]
        if name.startswith("Delayed::Performable") and method and copies["receiver"]:
            name = f"{copies['module']}.{method}" if copies["module"] else f"{copies['receiver']}#{method}"
        return None if is_wrapper(name) else Description(name)
