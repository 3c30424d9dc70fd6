"""Writes the pages of real Rubies for fuzz.c to damage: python -m tests.core.images FOLDER"""

import sys
from array import array
from contextlib import ExitStack, closing, suppress
from pathlib import Path

from rbsample.ruby.attach.discovery import attach
from rbsample.ruby.stack.offsets import ADDRESS_MASK, offsets_of
from rbsample.sampling.interface import Settings, open_core
from rbsample.target.memory import SPAN, BadMemory
from tests.support.frozen import SCENE, Image, captured
from tests.support.rubies import Program, find_ruby
from tests.support.scripts import ERAS

# One thread holds the GVL, so that its call sites are checked, and others queue for it.
BUSY = """
def outer(depth) depth.zero? ? yield : [1].each { send(:outer, depth - 1) { yield } } end
Ractor.new { sleep } if defined?(Ractor)
2.times { Thread.new { outer(3) { spin } } }
Fiber.new { Fiber.new { outer(2) { puts "ready"; spin } }.resume }.resume
"""
DEEP = "def dive(depth) depth.zero? ? ready : dive(depth - 1) end; dive(4100)"
SCENES = [*((name, scene) for name in ERAS for scene in (SCENE, BUSY)), ("3.4.8", DEEP)]


class Delegate:
    """It knows no thread's id, so the core takes the owner of the GVL to be running on another CPU."""

    def __init__(self, vm, memory):
        self.fiber_answer = 0
        self._vm = vm
        self._memory = memory

    def read(self, spans):
        data = b""
        with suppress(BadMemory):
            for address, size in SPAN.iter_unpack(spans):
                data += self._memory.read(address, size) if size else b""
        return data

    def host_tid(self, tid):
        return 0

    def fiber_offsets(self, fiber, context):
        context_offset, resumer_offset = self._vm.fibers.offsets(fiber, context)
        self.fiber_answer = context_offset << 32 | resumer_offset
        return self.fiber_answer

    def call_kind(self, identifier):
        return 0

    def is_alive(self):
        return True


def image_of(process):
    """The Offsets, the answer about fibers, and then each page that a tick reads, after its address."""
    vm, memory = attach(process), Image(process.memory)
    delegate, offsets = Delegate(vm, memory), offsets_of(vm)
    with closing(open_core(Settings(period_ns=1, start_ns=0))) as core:
        core.add_process(1, process.pid, 1, offsets, delegate, True)
        core.tick()
    header = array("Q", [*(each & ADDRESS_MASK for each in offsets), delegate.fiber_answer])
    pages = (array("Q", [address]).tobytes() + page for address, page in sorted(memory.pages.items()))
    return header.tobytes() + b"".join(pages)


def main(folder):
    folder.mkdir(parents=True, exist_ok=True)
    for number, (name, scene) in enumerate(SCENES):
        with ExitStack() as stack:

            def start(*command):
                stack.callback((program := Program(command)).end)
                return program

            with captured(start, find_ruby(name), scene) as process:
                (folder / str(number)).write_bytes(image_of(process))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
