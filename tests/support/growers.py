"""A recording of ci/workloads/growers.rb, beside what it knows that it did."""

from rbsample.profile.analysis.memory_growth import find_memory_growth
from rbsample.profile.analysis.selection import Selection
from rbsample.profile.io.loading import load
from rbsample.profile.modes import Mode
from tests.support.recording import Recording
from tests.support.rubies import DEBIAN, find_ruby
from tests.support.tools import WORKLOADS

GROWERS = WORKLOADS / "growers.rb"
CULPRITS = {
    "once": ("ImportJob", "KEPT.concat"),
    "strings": ("ExportJob", "3_000_000"),
}


def culprit(kind):
    """Its job and its line."""
    job, text = CULPRITS[kind]
    number = next(n for n, line in enumerate(GROWERS.read_text().splitlines(), 1) if text in line)
    return job, f"growers.rb:{number}"


def record_growers(start, folder, kind, seconds):
    """Gives the growth, the true bytes and the recording's path."""
    program = start(find_ruby(DEBIAN).path, GROWERS, kind, seconds)
    program.line()
    recording = Recording(start, folder, "-p", program.pid)
    recording.await_samples("<main>")
    program.tell()
    truth = int(program.line(seconds + 60))
    recording.stop()
    return find_memory_growth(load([recording.raw], Selection(mode=Mode.WALL))), truth, recording.raw
