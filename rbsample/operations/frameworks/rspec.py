"""RSpec's examples, by full description and place, and the hooks that run between them."""

from typing import ClassVar

from rbsample.operations.recogniser import ByName, Copies, Description, Paths
from rbsample.profile.operations import TEST
from rbsample.ruby.paths import FIRST_ARGUMENT, SELF

_KEYS = ("full_description", "location", "rerun_file_path", "scoped_id")


class RSpec(ByName):
    kind = TEST
    methods: tuple[str, ...] = ("RSpec::Core::Example#run",)
    suffix = ""
    details: ClassVar[Paths] = {key: SELF.variable("@metadata").key(key).text() for key in _KEYS}

    def describe(self, copies: Copies) -> Description | None:
        description, place, file, position = (copies[key] or "" for key in _KEYS)
        if file and position and not place.startswith(f"{file}:"):  # a shared example, as RSpec reruns it
            place = f"{file}[{position}]"
        return Description(f"{description.strip()} {self.suffix}".strip(), place)


class BeforeContext(RSpec):
    methods = ("RSpec::Core::ExampleGroup.run_before_context_hooks",)
    suffix = "before(:context)"


class AfterContext(RSpec):
    methods = ("RSpec::Core::ExampleGroup.run_after_context_hooks",)
    suffix = "after(:context)"


class SuiteHooks(ByName):
    kind = TEST
    methods = ("RSpec::Core::Configuration#run_suite_hooks",)
    identity: ClassVar[Paths] = {"subject": SELF.address(), "which": FIRST_ARGUMENT.text()}

    def describe(self, copies: Copies) -> Description | None:
        names = (name for name in ("before(:suite)", "after(:suite)") if name in (copies["which"] or ""))
        return Description(next(names, ""))
