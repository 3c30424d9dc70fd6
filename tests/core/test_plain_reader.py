"""The compiled core against the plain Python reader, which the backtrace tests compare with Ruby itself."""

import re
import signal
import subprocess
from contextlib import closing
from dataclasses import replace

import pytest

from rbsample._core import choose_core
from rbsample.operations.finder import Recognisers
from rbsample.operations.recogniser import ByName, Recogniser
from rbsample.profile import samples
from rbsample.profile.frames import UNREADABLE
from rbsample.ruby import gc
from rbsample.ruby.attach.discovery import attach
from rbsample.ruby.paths import FIRST_ARGUMENT, SELF, Kind, RawText, argument, local
from rbsample.ruby.stack import call_sites, copy
from rbsample.ruby.stack.offsets import Offsets
from rbsample.ruby.vm import Vm
from rbsample.sampling.compiled import codes, source, watches
from rbsample.target.process import LiveProcess
from tests.core.images import BUSY, DEEP, HEADER, REQUEST, names_in
from tests.support.frozen import SCENE, TAGS, captured
from tests.support.scripts import ERAS, on_rubies, script
from tests.support.situations import run
from tests.support.ticking import Latest
from tests.support.tools import ROOT


def read_both_ways(process, findings, recognisers=None, ticks=3):
    """Each thread by its name, once both ways have given the same."""
    found, recognisers = [], recognisers or Recognisers()
    for is_pure in "01":
        with pytest.MonkeyPatch.context() as environment:
            environment.setenv("RBSAMPLE_PURE_PYTHON", is_pure)
            assert bool(choose_core().compiled) == (is_pure == "0"), "the C extension is not built"
            reader = Latest(Vm(process, findings), tags=TAGS, recognisers=recognisers)
        with closing(reader):
            reader.tick()
            copies = {key: [it.copies for it in sample.calls or ()] for key, sample in reader.samples.items()}
            stacks = [reader.tick() for _ in range(ticks)][-1]
            found.append({})
            for (key, it), stack in zip(reader.samples.items(), stacks, strict=True):
                address, thread = reader.source.threads[key]
                found[-1][thread.name or address] = {
                    "thread": thread,
                    "status": (it.flags, it.wait),
                    "tags": it.tags,
                    "stack": stack,
                    "copies": copies[key],
                }
    compiled, plain = found
    assert compiled.keys() == plain.keys()
    for name, thread in compiled.items():
        for what, value in thread.items():
            assert value == plain[name][what], (name, what)
    return compiled


def test_threads_that_wait(start, every_ruby):
    with captured(start, every_ruby, REQUEST + SCENE) as process:
        threads = read_both_ways(process, attach(process).findings)
    assert threads.keys() == {"main", "request", "deep", "waiter", "fiber"}
    assert ("job", "job") in threads["deep"]["tags"]
    assert threads["request"]["copies"][0]["path_info"] == "/cart"
    assert all(UNREADABLE not in each["stack"] for each in threads.values())


def test_every_kind_of_frame(start, every_ruby):
    program = start(every_ruby.path, ROOT / "tests" / "ruby" / "programs" / "every_frame.rb")
    program.line()
    program.process.send_signal(signal.SIGSTOP)
    with LiveProcess(program.pid) as process:
        threads = read_both_ways(process, attach(process).findings)
    assert len({frame.name for each in threads.values() for frame in each["stack"]}) > 50
    assert all(UNREADABLE not in each["stack"] for each in threads.values())


@on_rubies(*ERAS)
@pytest.mark.parametrize("scene", [BUSY, DEEP], ids=["busy", "deep"])
def test_running_threads_and_a_stack_that_is_cut(start, every_ruby, scene):
    """With no thread ids, the owner of the GVL is taken to run on another CPU, and is checked for tears."""
    with captured(start, every_ruby, scene) as process:
        threads = read_both_ways(process, replace(attach(process).findings, tid_offset=None))
    assert max(len(each["stack"]) for each in threads.values()) > (3900 if scene == DEEP else 10)


VALUES = """
class Box
  @label = "of the class"
  def initialize(count) count.times { |n| instance_variable_set("@v#{n}", "value #{n}") } end
  def watched(first, second) third = -7; proc { third } if @v20; sleep end
end
small = { "text" => "caf\\xE9".force_encoding("ISO-8859-1"), static: :symbol, "dyna#{1}mic".to_sym => 1.5 }
large = (1..50).map { |n| ["key#{n}", n] }.to_h.merge("small" => small, "long" => "a\\n" * 100)
large.delete("key1")
large["lists"] = [%w[a b], (0..200).to_a, []]
boxes = [0, 1, 1, 30, 30].map { |count| Box.new(count) }
def (boxes[2]).singular() end
asleep(*boxes.each_with_index.map { |box, n| named(n.to_s) { box.watched(n.zero? ? nil : large, small) } })
ready
"""


class EveryStep(Recogniser):
    clues = ("watched",)
    details = {  # noqa: RUF012
        "class": SELF.its_class().name(),
        "label": SELF.its_class().variable("@label").text(),
        **{name: SELF.variable(name).text() for name in ("@v0", "@v29", "@absent")},
        **{name: FIRST_ARGUMENT.key(name).text() for name in ("key1", "key50", "small")},
        "nested": FIRST_ARGUMENT.key("small").key("static").text(),
        "raw": FIRST_ARGUMENT.key("long").raw_text(4),
        "is_set": FIRST_ARGUMENT.key("key2").is_set(),
        **{
            f"item {outer} {inner}": FIRST_ARGUMENT.key("lists").item(outer).item(inner).text()
            for outer, inner in ((0, 1), (0, 2), (1, 200), (1, 201), (2, 0), (3, 0))
        },
        "item of a Hash": FIRST_ARGUMENT.item(0).text(),
        "pairs": local("second").pairs(),
        "third": local("third").text(),
        "no such local": local("absent").text(),
        "no such key": local("third").key("text").text(),
    }

    def watches(self, frame, scope):
        return frame.name == "Box#watched"


def test_every_kind_of_step(start, every_ruby):
    recognisers = Recognisers()
    recognisers.all, recognisers.clues = (EveryStep(),), EveryStep.clues
    with LiveProcess(script(start, every_ruby, VALUES).pid) as process:
        threads = read_both_ways(process, attach(process).findings, recognisers)
    (bare,), (full,) = threads["0"]["copies"], threads["4"]["copies"]
    assert {name for name, value in bare.items() if value} == {"subject", "class", "label", "pairs", "third"}
    assert {name: value for name, value in full.items() if value and name != "subject"} == {
        "class": "Box",
        "label": "of the class",
        "@v0": "value 0",
        "@v29": "value 29",
        "key50": "50",
        "nested": "symbol",
        "raw": RawText("a\na\n", is_cut=True),
        "is_set": True,
        "item 0 1": "b",
        "item 1 200": "200",
        "pairs": {"text": "café", "static": "symbol", "dyna1mic": ""},
        "third": "-7",
    }


ARGUMENTS = """
asleep(
  named("one") { [1].cycle(7) { sleep } },
  named("none") { [1].cycle { sleep } },
  named("two") { 1.step(5, 2) { sleep } },
  named("from C") { [1].to_enum(:cycle, 8).each { sleep } },
  named("of new") { Array.new(3) { sleep } },
)
ready
"""


class EveryArgument(ByName):
    methods = ("Array#cycle", "Numeric#step", "Array#initialize")
    details = {  # noqa: RUF012
        **{position: argument(position).text() for position in range(3)},
        "caller's": argument(0, callers=1).text(),
    }


def test_the_arguments_of_c_methods(start, every_ruby):
    recognisers = Recognisers()
    recognisers.all = (EveryArgument(),)
    recognisers.clues = recognisers.all[0].clues
    with LiveProcess(script(start, every_ruby, ARGUMENTS).pid) as process:
        threads = read_both_ways(process, attach(process).findings, recognisers)
    copies = {name: it["copies"][0] for name, it in threads.items() if it["copies"]}
    assert {name: [copies[name][at] for at in range(3)] for name in ("one", "none", "two", "from C")} == {
        "one": ["7", None, None],
        "none": [None] * 3,
        "two": ["5", "2", None],
        "from C": [None] * 3,
    }
    assert "3" in (copies["of new"][0], copies["of new"]["caller's"])


def test_a_count_of_collections_that_would_overflow(start, ruby):
    with captured(start, ruby) as process:
        findings = attach(process).findings
        process.memory.write(findings.gc.runs, bytes([0xFF] * 8))
        assert all(UNREADABLE not in each["stack"] for each in read_both_ways(process, findings).values())


def test_both_sides_have_the_same_fields():
    assert sorted(names_in("OFFSETS")) == sorted(Offsets._fields)
    assert names_in("RECORD_NUMBERS") + names_in("RECORD_PARTS") == list(source.Record._fields)


def test_both_sides_have_the_same_constants():
    def same(module, names, prefix=""):
        return {prefix + name: getattr(module, name) for name in names.split()}

    constants = {
        **same(samples, "RUNNING NATIVE GVL_WAIT BLOCKED STATE_MASK ON_CPU CPU_WAIT IN_GC GC_MODE_SHIFT"),
        **same(source, "NODE_GONE NODE_UNREADABLE"),
        **same(call_sites, "PLAIN FORWARDS METHOD_MISSING", "CALL_"),
        **same(Kind, "SELF LOCAL KEY VARIABLE CLASS", "STEP_"),
        **same(Kind, "ADDRESS TEXT PAIRS NAME IS_SET", "COPY_"),
        **same(copy, "MAX_DEPTH"),
        **same(watches, "MAX_STEPS"),
        "FIRST_CODE": len(codes.Codes(print).codes),
        "sizeof(Watch)": watches.WATCH.size + watches.MAX_STEPS * watches.STEP.size,
        "sizeof(GcState)": gc.STATE_SIZE,
    }
    text = "".join(f'_Static_assert({name} == {int(value)}, "");\n' for name, value in constants.items())
    run("gcc", "-D_GNU_SOURCE", "-fsyntax-only", "-include", HEADER, "-xc", "-", input=text)


def test_each_file_of_the_core_calls_only_those_before_it(tmp_path):
    order = re.findall(r"^// (\w+)\.c\b", HEADER.read_text(), re.M)
    assert {*order, "module"} == {file.stem for file in HEADER.parent.glob("*.c")}
    later = set()
    for name in reversed(order):
        run("gcc", "-D_GNU_SOURCE", "-c", HEADER.parent / f"{name}.c", "-o", tmp_path / "file.o")
        listing = subprocess.run(
            ["nm", tmp_path / "file.o"], capture_output=True, text=True, check=True
        ).stdout
        assert not later & set(re.findall(r" U (\w+)", listing)), name
        later |= set(re.findall(r" T (\w+)", listing))
    assert "sample_thread" in later
