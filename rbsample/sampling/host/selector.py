"""Which processes the user means."""

import os
import re
import shlex
from dataclasses import dataclass
from fnmatch import fnmatchcase

from rbsample.profile.text import MAX_TEXT_LENGTH, escape_control_chars
from rbsample.target.proc import procfs
from rbsample.target.proc.placement import placement_of


@dataclass(frozen=True)
class Selector:
    """The `pids`, and the Rubies that pass each other field by any of its values."""

    pids: tuple[int, ...] = ()
    matches: tuple[re.Pattern[str], ...] = ()  # sought in the title or command line
    containers: tuple[str, ...] = ()  # the starts of ids
    units: tuple[str, ...] = ()  # which may hold * and ?, and lack ".service"
    all: bool = False

    @property
    def searches(self) -> bool:
        """Whether it looks at every process, and so may find more later."""
        return bool(self.all or self.matches or self.containers or self.units)

    def admits(self, pid: int) -> bool:
        if self.matches:
            title = os.fsdecode(procfs.read(f"/proc/{pid}/cmdline")[:MAX_TEXT_LENGTH])
            title = title.replace("\0", " ").rstrip()
            if not any(pattern.search(title) for pattern in self.matches):
                return False
        if not (self.containers or self.units):
            return self.searches
        container, _, unit = placement_of(pid)
        names = unit, unit.removesuffix(".service")
        return (not self.containers or container.startswith(self.containers)) and (
            not self.units or any(fnmatchcase(name, each) for name in names if name for each in self.units)
        )

    def __str__(self) -> str:
        """As flags."""
        flags = {
            "-p": map(str, self.pids),
            "--match": (pattern.pattern for pattern in self.matches),
            "--container": self.containers,
            "--unit": self.units,
        }
        words = [word for flag, values in flags.items() for value in values for word in (flag, value)]
        return escape_control_chars(shlex.join(words + ["--all"] * self.all))
