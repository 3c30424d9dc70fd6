"""What rbsample sees of parked.rb, beside what it should."""

from rbsample.profile.frames import Kind
from rbsample.profile.samples import State
from rbsample.ruby.attach.discovery import attach
from rbsample.sampling.snapshots.process import snapshot_vm
from rbsample.target.process import LiveProcess

PARKED_STACK = [
    ("<main>", Kind.RUBY, 24),
    ("Shop#serve", Kind.RUBY, 4),
    ("Hash#each_key", Kind.C_METHOD, 0),
    ("block in Shop#serve", Kind.RUBY, 5),
    ("Shop#wait", Kind.RUBY, 10),
    ("Kernel#sleep", Kind.C_METHOD, 0),
]


def outline(frames):
    return [(frame.name, frame.kind, frame.line) for frame in frames]


def read_parked(target, force_version=None):
    """Requires the exact stack of a pid or a Target, and gives the findings of attaching."""
    with LiveProcess(target) if isinstance(target, int) else target as opened:
        vm = attach(opened, force_version)
        threads = snapshot_vm(vm).threads
    assert outline(threads[0].frames) == PARKED_STACK
    assert (len(threads), threads[0].state) == (2, State.BLOCKED)
    return vm.findings
