"""A Ruby whose DWARF lacks a field, or has it under another name."""

import io
import re
import shutil
import sys
from dataclasses import replace

import pytest
from elftools.elf.elffile import ELFFile

from rbsample.operations.details import Details
from rbsample.profile.frames import Kind
from rbsample.ruby.attach import discovery
from rbsample.ruby.attach.layouts import derived_option
from rbsample.ruby.attach.refusals import LayoutRefused
from rbsample.ruby.heap.objspace import HeapUnreadable, Objspace
from rbsample.sampling.snapshots.process import snapshot_vm
from rbsample.target.process import LiveProcess
from rubystructs.catalog import nearest_layout
from rubystructs.features import CLASS_NAMES, IDS, essential, feature_of
from rubystructs.heap import heap_layout
from tests.support.rubies import find_ruby
from tests.support.scripts import script
from tests.support.situations import Copy, library_of, park, run
from tests.support.tools import ROOT, rbsample

SCENE = """
class Shop
  def initialize() @till = 12 end
  def serve(lock)
    order = [Struct.new(:size).new(3), Set[1], (1..20).to_h { |n| [n, n] }, 1e300, 2r, 3i, /x/, self]
    Thread.current[:guest] = "ann"
    catch { lock.synchronize { order } }
  end
end
lock = Mutex.new.tap(&:lock)
def work(lock) Thread.current.name = "clerk"; Shop.new.serve(lock) end
asleep(Thread.new(lock, &method(:work)))
main = Thread.current
Thread.new { asleep(main); ready }
sleep
"""


@pytest.fixture
def attach_without(start, ruby, monkeypatch):
    """Attaches as if the built-in layouts had come from DWARF that lacks a field."""
    program = script(start, ruby, SCENE)
    layout = nearest_layout(ruby.series)
    heap = heap_layout(layout, ruby.version)

    def attach(field="", progress=lambda _: None):
        main = layout.moved({field: None} if layout.has(field) else {})
        rest = replace(heap.moved({field: None}), lost=frozenset([field])) if heap.has(field) else heap
        monkeypatch.setattr(discovery, "layout_options", lambda *_: [derived_option(main, rest, "DWARF")])
        return discovery.attach(process, progress=progress)

    with LiveProcess(program.pid) as process:
        yield attach


def seen(vm):
    """What a snapshot says of the clerk, by the feature that says it."""
    _, clerk, _ = snapshot_vm(vm, ["guest"], fibers=True, details=Details(locals=True)).threads
    names = [re.fullmatch(r"(?:block in )?(.*[#.])?(.*)", frame.name).groups() for frame in clerk.frames]
    is_c = [frame.kind is Kind.C_METHOD for frame in clerk.frames]
    labels = [(it.path, c or name) for it, (_, name), c in zip(clerk.frames, names, is_c, strict=True)]
    return {
        "stack": (labels, clerk.state, clerk.tid),
        CLASS_NAMES: [owner for owner, _ in names],
        IDS: [name for (_, name), c in zip(names, is_c, strict=True) if c],
        "line numbers": [frame.line for frame in clerk.frames],
        "the names of threads": clerk.name,
        "the owners of locks": clerk.mutex_owner,
        "tags": clerk.labels,
        "time in GC": bool(vm.findings.gc),
        "values": clerk.values,
    }


def test_a_missing_field_costs_one_feature_and_says_which(attach_without, ruby):
    whole, fields = seen(attach_without()), nearest_layout(ruby.series).fields
    assert all(whole.values())
    lost = set()
    for field in sorted(fields.keys() - essential(fields)):
        said, feature = [], feature_of(field)
        partial = seen(attach_without(field, said.append))
        differences = {name for name in whole if partial[name] != whole[name]}
        lost |= differences
        differences -= {CLASS_NAMES: {"values"}, IDS: {"values", "tags"}}.get(feature, set())
        assert differences <= ({feature} if feature in whole else {"values"} if feature else set()), field
        assert [line.partition("can't show ")[2] for line in said] == [f"{feature}."] * bool(feature)
    assert lost >= whole.keys() - {"stack", "time in GC", IDS}  # the last two need fields only from 4.1


def test_names_that_are_kept_in_a_new_way_cost_only_those_names(attach_without, monkeypatch):
    whole, said = seen(attach_without()), []
    monkeypatch.setattr(discovery, "id_variable", lambda *_: None)
    monkeypatch.setattr(discovery, "names_classes", lambda _: False)
    partial = seen(attach_without(progress=said.append))
    assert (partial["stack"], partial["line numbers"]) == (whole["stack"], whole["line numbers"])
    assert (whole[IDS][0], partial[IDS][0]) == ("catch", "(unreadable name)")
    assert said == [f"This Ruby's structs have changed, so rbsample can't show {CLASS_NAMES}; {IDS}."]


def test_a_field_that_stacks_need_is_named_in_the_refusal(attach_without, ruby):
    for field in essential(nearest_layout(ruby.series).fields):
        with pytest.raises(LayoutRefused, match=f"the DWARF has {field}"):
            attach_without(field)


def test_a_missing_field_of_the_collector_costs_a_key_or_the_heap(attach_without, ruby):
    keys, outcomes = Objspace(attach_without()).state().stat.keys(), set()
    for field in heap_layout(nearest_layout(ruby.series), ruby.version).fields:
        vm = attach_without(field)
        try:
            missing = keys - Objspace(vm).state().stat.keys()
        except HeapUnreadable as error:
            assert field in str(error)
            outcomes.add("refused")
        else:
            assert missing <= {field.partition(".")[2], "page_pool_total_pages"}
            outcomes.add("read")
    assert outcomes == {"refused", "read"}


def test_members_that_a_real_build_has_renamed(start, tmp_path):
    """2.3.3 is the one test Ruby that has DWARF. It passes for a series that follows its own."""
    ruby = find_ruby("2.3.3")
    layouts = shutil.copytree(ROOT / "rubystructs", tmp_path / "rubystructs") / "layouts"
    for path in layouts.glob("[234].*.json"):
        if path.stem != "2.3":
            path.unlink()
    generate = "-m", "rubystructs.generate", "--declarations", "2.3", library_of(ruby)
    run(sys.executable, *generate, cwd=tmp_path)

    copy = Copy(ruby, tmp_path).claim_version("2.4.0")
    data = bytearray(copy.library.read_bytes())
    names = ELFFile(io.BytesIO(data)).get_section_by_name(".debug_str")
    for name in (b"iseq_encoded", b"line_info_table", b"living_threads", b"called_id"):
        at = names["sh_offset"] + names.data().index(name + b"\0")
        data[at] = ord("X")
    copy.library.write_bytes(data)

    pid = park(start, *copy.command).pid
    assert re.search(r"Shop#wait - .*parked.rb:10\n", rbsample("snapshot", "-p", pid, cwd=tmp_path).stdout)
    assert "body.code is now Xseq_encoded" in rbsample("inspect", "-p", pid, cwd=tmp_path).stdout
