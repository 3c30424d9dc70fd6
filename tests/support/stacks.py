"""The Ruby and gems of a release of Debian: this machine's, or a later one that ci/stacks has unpacked."""

import os
from dataclasses import dataclass
from pathlib import Path

from tests.support.tools import CACHE, missing

SYSTEM = "debian"
# `ci/test --newest` sets this to sid.
LATER = os.environ.get("RBSAMPLE_TEST_STACK", "trixie")


@dataclass(frozen=True)
class Stack:
    name: str

    def command(self, program, *arguments):
        """Runs the stack's /usr/bin/PROGRAM, in the very process that is started."""
        usr = Path("/usr") if self.name == SYSTEM else CACHE / "stacks" / self.name / "usr"
        if not (usr / "bin" / program).exists():
            missing(f"{program} of {self.name} (ci/stacks)")
        command = [f"/usr/bin/{program}", *map(str, arguments)]
        if self.name == SYSTEM:
            return command
        # As in a container, the program has a /usr of its own.
        unshare = ["unshare", "--mount"] + ([] if os.geteuid() == 0 else ["--map-root-user"])
        return [*unshare, "sh", "-c", 'mount --no-mtab --bind "$0" /usr && exec "$@"', str(usr), *command]
