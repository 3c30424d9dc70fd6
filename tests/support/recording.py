"""Running `rbsample record` and looking at what it leaves."""

import signal
import subprocess
import time

from rbsample.errors import RecordingError
from rbsample.profile.io.loading import load
from tests.support.tools import RBSAMPLE

# Runs Object#spin, or whichever method a line on its input names, until that input closes.
SPINNER = """
$method = "spin"
Thread.new { $method = $_.chomp while $stdin.gets; exit!(7) }
puts "ready"; $stdout.flush
loop { name = $method; eval "def #{name}() i = 0; i += 1 while i < 500_000 end"; send(name) }
"""


def spinner(start, ruby):
    program = start(ruby.path, "--disable-gems", "-e", SPINNER)
    assert program.line() == "ready"
    return program


def until(condition, timeout=60, pause=0.02):
    """Wait for a state that nothing announces, such as a file's content, and give it."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(pause)
    return result


def samples_in(path, method="Object#spin"):
    """How many samples of a recording or of collapsed text have `method` on their stack."""
    try:
        profile = load([path])
    except RecordingError:
        return 0
    names = {
        stack: [frame.name for frame in profile.stacks.frames_of(stack)] for stack in profile.runs.stacks
    }
    return sum(run.samples for run in profile.runs if method in names[run.stack])


class Recording:
    """`rbsample record` in the background, writing collapsed text and its raw file into `folder`."""

    def __init__(self, start, folder, *arguments, prefix=(), **options):
        self.output, self.raw, self._log = folder / "out.collapsed", folder / "out.raw", folder / "log"
        files = ["-f", self.output, "--raw-file", self.raw]
        with open(self._log, "w") as log:
            self.program = start(*prefix, *RBSAMPLE, "record", *files, *arguments, stderr=log, **options)
        self.process = self.program.process

    @property
    def messages(self):
        return self._log.read_text()

    def await_samples(self, method="Object#spin"):
        """Wait until some are on disk, and give their number."""
        until(lambda: samples_in(self.raw, method) or self.process.poll() is not None)
        assert self.process.poll() is None, self.messages
        return samples_in(self.raw, method)

    def stop(self, number=signal.SIGINT):
        self.process.send_signal(number)
        return self.wait()

    def wait(self):
        try:
            return self.process.wait(60)
        except subprocess.TimeoutExpired:
            raise AssertionError(f"it did not end:\n{self.messages}") from None
