"""Writes the pages of real Rubies for fuzz.c to damage: python -m tests.core.images FOLDER"""

import re
import sys
from array import array
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

from rbsample.operations.finder import Recognisers
from rbsample.ruby.attach.discovery import attach
from rbsample.ruby.stack.offsets import ADDRESS_MASK, offsets_of
from rbsample.ruby.vm import Vm
from rbsample.sampling.compiled.delegate import Delegate
from rbsample.sampling.compiled.watches import MAX_STEPS, STEP, WATCH
from tests.support.frozen import SCENE, Image, captured
from tests.support.rubies import Program, find_ruby
from tests.support.scripts import ERAS
from tests.support.ticking import Latest
from tests.support.tools import ROOT

# One thread holds the GVL, so that its call sites are checked, and others queue for it.
BUSY = """
def outer(depth) depth.zero? ? yield : [1].each { send(:outer, depth - 1) { yield } } end
Ractor.new { sleep } if defined?(Ractor)
2.times { Thread.new { outer(3) { spin } } }
Fiber.new { Fiber.new { outer(2) { puts "ready"; spin } }.resume }.resume
"""
DEEP = "def dive(depth) depth.zero? ? ready : dive(depth - 1) end; dive(4100)"
REQUEST = """
class App; def call(env) sleep end end
env = (1..9).map { |n| ["key#{n}", n] }.to_h.merge("REQUEST_METHOD" => "GET", "PATH_INFO" => "/cart")
asleep(named("request") { App.new.call(env) })
"""
SCHEDULED = f"""
{(ROOT / "tests" / "ruby" / "threads" / "scheduler.rb").read_text()}
class App; def call(env) Enumerator.new {{ sleep }}.next end end
Fiber.set_scheduler(Least.new)
$kept = Array.new(3) {{ Fiber.schedule {{ sleep }} }}
$kept << Fiber.schedule {{ App.new.call("REQUEST_METHOD" => "GET") }}
Fiber.schedule {{ Fiber.blocking {{ puts "ready" }}; spin }}
"""
POOL_WORDS = 38  # the answer about a pool of 32 stacks
HEADER = ROOT / "rbsample" / "_core" / "core.h"
SCENES = [
    *((name, scene) for name in ERAS for scene in (REQUEST + SCENE, BUSY)),
    ("3.4.8", SCHEDULED),
    ("3.4.8", DEEP),
]


def names_in(macro):
    return re.findall(
        r"X\((\w+)\)", re.search(rf"#define {macro}\(X\).*?[^\\]\n", HEADER.read_text(), re.S)[0]
    )


def image_of(process):
    """The Offsets, the answers about fibers, a Watch, and each page that a tick reads, after its address.

    With no thread ids, the core takes the owner of the GVL to be running on another CPU.
    """
    findings, answers = replace(attach(process).findings, tid_offset=None), {}
    process.memory = memory = Image(process.memory)

    def overheard(name):
        def method(*arguments):
            answer = real(*arguments)
            answers[name] = answers.get(name) or answer
            return answer

        real = getattr(Delegate, name)
        return patch.object(Delegate, name, method)

    vm = Vm(process, findings)
    with (
        overheard("fiber_offsets"),
        overheard("fiber_stacks"),
        overheard("watch"),
        closing(Latest(vm, recognisers=Recognisers())) as reader,
    ):
        reader.tick()
    offsets, (_, watch) = (
        offsets_of(vm),
        answers.get("watch") or (0, bytes(WATCH.size + MAX_STEPS * STEP.size)),
    )
    numbers = [
        *(getattr(offsets, name) & ADDRESS_MASK for name in names_in("OFFSETS")),
        answers.get("fiber_offsets", 0),
    ]
    pool, reply = answers.get("fiber_stacks") or (0, b"")
    stacks = (array("Q", [pool]).tobytes() + reply).ljust(8 * POOL_WORDS, b"\0")
    pages = (array("Q", [address]).tobytes() + page for address, page in sorted(memory.pages.items()))
    return array("Q", numbers).tobytes() + stacks + watch + b"".join(pages)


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
