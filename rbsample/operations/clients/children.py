"""Child processes, by their program."""

from typing import ClassVar

from rbsample.operations.recogniser import ByName, Copies, Description, Paths
from rbsample.privacy.programs import program_of
from rbsample.profile.operations import CALL_TAG
from rbsample.ruby.paths import FIRST_ARGUMENT, SELF, Path, argument

_CHILD = "child process"
_MAX_BYTES = 1024


def _command_paths(prefix: str, first: Path, second: Path) -> Paths:
    """A command may come after a Hash of environment variables."""
    return {
        f"{prefix}class": first.its_class().name(),
        f"{prefix}first": first.raw_text(_MAX_BYTES),
        f"{prefix}second": second.raw_text(_MAX_BYTES),
    }


def _listed_paths(words: Path) -> Paths:
    return _command_paths("listed_", words.item(0), words.item(1))


class System(ByName):
    kind = CALL_TAG
    methods: tuple[str, ...] = ("Kernel#system", "Kernel.system", "Kernel#`", "Kernel.`", "IO.popen")
    identity: ClassVar[Paths] = {
        "subject": SELF.address(),
        **_command_paths("", argument(0), argument(1)),
        **_listed_paths(argument(0)),
    }

    def describe(self, copies: Copies) -> Description | None:
        prefix = "listed_" if copies["listed_class"] else ""
        command = copies.get(prefix + ("second" if copies.get(f"{prefix}class") == "Hash" else "first"))
        return Description(
            f"{_CHILD} {program_of(command.text) if command else ''}".rstrip(), fallback=_CHILD
        )


class Open3(System):
    """All of its `popen` and `capture` methods."""

    methods = ("Open3.popen_run", "Open3#popen_run")
    identity: ClassVar[Paths] = {"subject": SELF.address(), **_listed_paths(FIRST_ARGUMENT)}
