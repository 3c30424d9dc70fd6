"""The compiled core against its Python twin, on the same frozen memory."""

import os
import re
from contextlib import closing
from dataclasses import replace

import pytest

from rbsample._core import choose_core
from rbsample.profile import samples
from rbsample.profile.frames import UNREADABLE
from rbsample.profile.operations import OperationLog
from rbsample.ruby.attach.discovery import attach
from rbsample.ruby.stack import call_sites, code_cache, copy
from rbsample.ruby.stack.names import RAW_FRAME
from rbsample.ruby.stack.offsets import Offsets
from rbsample.ruby.vm import Vm
from rbsample.sampling import interface
from rbsample.sampling.interface import Settings
from rbsample.sampling.reader import Reader
from tests.core.images import BUSY, DEEP
from tests.support.frozen import SCENE, TAGS, captured
from tests.support.scripts import ERAS, on_rubies
from tests.support.situations import run
from tests.support.tools import ROOT

ROUNDS = int(os.environ.get("RBSAMPLE_FUZZ_ROUNDS", "20"))
HEADER = ROOT / "rbsample" / "_core" / "core.h"
REQUEST = """
class App; def call(env) sleep end end
asleep(named("request") { App.new.call("REQUEST_METHOD" => "GET", "PATH_INFO" => "/cart") })
"""


class Pair:
    """Two readers of one memory, the first on the compiled core and the second on its twin."""

    def __init__(self, process, findings):
        self._readers = []
        for is_pure in "01":
            with pytest.MonkeyPatch.context() as environment:
                environment.setenv("RBSAMPLE_PURE_PYTHON", is_pure)
                assert bool(choose_core().compiled) == (is_pure == "0"), "the C extension is not built"
                reader = Reader(Settings(period_ns=1, start_ns=0, wants_frames=True), TAGS, OperationLog())
            reader.add_process(1, Vm(process, findings))
            self._readers.append(reader)

    def tick(self, note=None):
        compiled, twin = map(_tick, self._readers)
        assert compiled.keys() == twin.keys(), note
        for address, thread in compiled.items():
            for what, value in thread.items():
                assert value == twin[address][what], (note, what)
        return compiled

    def close(self):
        for reader in self._readers:
            reader.close()


def _tick(reader):
    """Each thread by its address. The numbers of threads, code and nodes are each core's own affair."""
    if reader.ended:
        return {}
    reader.refresh()
    reader.core.tick()
    list(reader.take())
    stacks, codes = reader.backtraces.stacks, reader.backtraces.codes
    return {
        reader.threads[key].address: {
            "thread": reader.threads[key].description,
            "status": sample.flags,
            "labels": sample.labels,
            "stack": stacks.frames_of(reader.stack_of(sample)),
            "frames": [(codes[code].first, *rest) for code, *rest in RAW_FRAME.iter_unpack(sample.frames)],
        }
        for key, sample in reader.samples.items()
    }


def without_thread_ids(process):
    """Then the owner of the GVL is taken to be running on another CPU, and its call sites are checked."""
    return replace(attach(process).findings, tid_offset=None)


def test_sound_memory(start, every_ruby):
    with (
        captured(start, every_ruby, REQUEST + SCENE) as process,
        closing(Pair(process, attach(process).findings)) as pair,
    ):
        threads = {each["thread"].name: each for each in [pair.tick() for _ in range(3)][-1].values()}
    assert threads.keys() == {"main", "request", "deep", "waiter", "fiber"}
    assert ("job", "job") in threads["deep"]["labels"]
    assert all(each["frames"] and each["stack"][-1] != UNREADABLE for each in threads.values())


@on_rubies(*ERAS)
@pytest.mark.parametrize("scene", [BUSY, DEEP], ids=["busy", "deep"])
def test_running_threads_and_a_stack_that_is_cut(start, every_ruby, scene):
    with (
        captured(start, every_ruby, scene) as process,
        closing(Pair(process, without_thread_ids(process))) as pair,
    ):
        deepest = max(len(each["frames"]) for _ in range(2) for each in pair.tick().values())
    assert deepest > (3900 if scene == DEEP else 10)


@on_rubies(*ERAS)
@pytest.mark.parametrize("scene", [REQUEST + SCENE, BUSY], ids=["idle", "busy"])
def test_damaged_memory(start, every_ruby, scene):
    with captured(start, every_ruby, scene) as process:
        image, findings = process.memory, without_thread_ids(process)

        def two_ticks(seed=None):
            with closing(Pair(process, findings)) as pair:
                return [pair.tick(seed) for _ in range(2)]

        sound, words = two_ticks(), image.words_read_by(two_ticks)
        noticed = 0
        for seed in range(ROUNDS):
            image.corrupt(words, seed)
            noticed += two_ticks(seed) != sound
    assert noticed > ROUNDS // 4


def test_a_count_of_collections_that_would_overflow(start, ruby):
    with captured(start, ruby) as process:
        findings = attach(process).findings
        process.memory.write(findings.gc.runs, bytes([0xFF] * 8))
        with closing(Pair(process, findings)) as pair:
            assert all(UNREADABLE not in each["stack"] for each in pair.tick().values())


def names_in(macro):
    return re.findall(
        r"X\((\w+)\)", re.search(rf"#define {macro}\(X\)(.*?)[^\\]\n", HEADER.read_text(), re.S)[0]
    )


def test_they_have_the_same_offsets_and_counters():
    assert names_in("OFFSETS") == list(Offsets._fields)
    assert names_in("COUNTERS") == list(interface.COUNTERS)


def test_they_have_the_same_constants():
    def same(module, names, prefix=""):
        return {prefix + name: getattr(module, name) for name in names.split()}

    constants = {
        **same(interface, "TICK SAMPLE NOTICE THREAD_GONE PROCESS_GONE", "ROW_"),
        **same(interface, "CPU_WAIT IN_GC GC_MODE_SHIFT"),
        **same(samples, "RUNNING NATIVE GVL_WAIT BLOCKED STATE_MASK ON_CPU"),
        **same(code_cache, "FIBER CUT", "CODE_"),
        **same(code_cache, "FIRST_CODE"),
        **same(call_sites, "PLAIN FORWARDS METHOD_MISSING", "CALL_"),
        **same(copy, "MAX_DEPTH"),
        "NOTICE_THREAD": interface.DESCRIBE,
        "NOTICE_TAGS": interface.READ_TAGS,
        "NOTICE_WATCHED": interface.WATCHED,
        "NOTICE_FRAMES": interface.ALL_FRAMES,
        "NODE_UNSAMPLED": interface.UNSAMPLED,
        "NODE_UNREADABLE": interface.UNREADABLE_NODE,
        "NODE_EMPTY": interface.EMPTY_NODE,
        "sizeof(ControlFrame)": RAW_FRAME.size,
        "sizeof(GcState) - WORD": copy.GC_COUNTER_BYTES,
    }
    source = "".join(f'_Static_assert({name} == {value}, "");\n' for name, value in constants.items())
    run("gcc", "-D_GNU_SOURCE", "-fsyntax-only", "-include", HEADER, "-xc", "-", input=source)
