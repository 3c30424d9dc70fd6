"""The test Rubies, and programs running on them."""

import os
import select
import subprocess
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from tests.support.tools import CACHE, ROOT, missing

# A build of a series later than any that can be installed, as VERSION=PREFIX.
OWN_VERSION, _, OWN_PREFIX = os.environ.get("RBSAMPLE_TEST_RUBY", "").partition("=")
CONDA = (ROOT / "ci" / "rubies.txt").read_text().split() + OWN_VERSION.split()
DEBIAN = "debian"  # /usr/bin/ruby, which is stripped
ALL = [*CONDA, DEBIAN]
LATEST = CONDA[-1]


@dataclass(frozen=True)
class Ruby:
    name: str
    path: Path
    version: str

    @property
    def series(self):
        return tuple(map(int, self.version.split(".")[:2]))

    @property
    def has_yjit(self):
        return _prints(self.path, "--yjit", "-e", "print RubyVM::YJIT.enabled?") == "true"


@cache
def _prints(*command):
    return subprocess.run(command, capture_output=True, text=True, timeout=60).stdout


def prefix_of(name):
    return Path({DEBIAN: "/usr", OWN_VERSION: OWN_PREFIX}.get(name) or CACHE / "rubies" / name)


def find_ruby(name):
    path = prefix_of(name) / "bin" / "ruby"
    if not path.exists():
        missing(f"Ruby {name}")
    return Ruby(name, path, _prints(path, "--disable-gems", "-e", "print RUBY_VERSION"))


class Program:
    """A process that a test started. It says when it is ready, so tests need not sleep."""

    def __init__(self, command, **options):
        self.process = subprocess.Popen(
            list(map(str, command)), stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0, **options
        )
        self.pid = self.process.pid

    def line(self, timeout=60):
        """The next line that it prints."""
        assert select.select([self.process.stdout], [], [], timeout)[0], "the program printed nothing"
        line = self.process.stdout.readline()
        assert line, f"the program ended with status {self.process.wait()}"
        return line.decode().rstrip("\n")

    def tell(self, line=""):
        self.process.stdin.write(f"{line}\n".encode())

    def end(self):
        self.process.kill()
        self.process.wait()
        self.process.stdin.close()
        self.process.stdout.close()


def foreign_root(architecture):
    """The folder into which Debian's Ruby for another processor was unpacked."""
    root = CACHE / "foreign" / architecture
    return root if root.exists() else missing(f"Debian's Ruby for {architecture} (ci/foreign-rubies)")
