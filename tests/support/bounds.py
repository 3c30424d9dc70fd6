"""The time and memory that reading one damaged input may take."""

import time
from contextlib import contextmanager
from pathlib import Path

from rbsample.target.proc import procfs

MOST_SECONDS = 5
MOST_BYTES = 64 << 20

_RESET_THE_PEAK = "5"


@contextmanager
def within_bounds(name):
    """The kernel counts the memory, that of C too. Its peak is reset, or an earlier one would hide ours."""
    Path("/proc/self/clear_refs").write_text(_RESET_THE_PEAK)
    began, resident = time.process_time(), _bytes("VmRSS")
    yield
    assert time.process_time() - began < MOST_SECONDS, name
    assert _bytes("VmHWM") - resident < MOST_BYTES, name


def _bytes(field):
    return int(procfs.status("/proc/self")[field][0]) << 10
