"""Our graph of a program that holds still, beside ObjectSpace.dump_all's."""

import json
from pathlib import Path

from rbsample.profile.analysis.heap.search import UNREACHED, search_from_roots
from rbsample.ruby.attach.discovery import attach
from rbsample.ruby.heap.division import AddressSpace
from rbsample.ruby.heap.objspace import Objspace
from rbsample.ruby.heap.reading import Reader
from rbsample.target.process import LiveProcess

DUMPING = Path(__file__).with_name("dumping.rb")
ZOO = DUMPING.with_name("zoo.rb")


def hold_still(start, ruby, program, dump, **options):
    """After four major collections, so every object is alive."""
    process = start(ruby.path, "-W0", DUMPING, program, dump, **options)
    process.line()
    return process


def write_dump(process):
    process.tell()
    assert process.process.wait(60) == 0


def graph_and_dump(start, ruby, program, tmp_path, **options):
    """The dump's entries are by address, and only those of objects that were there when we read."""
    process = hold_still(start, ruby, program, tmp_path / "dump", **options)
    with LiveProcess(process.pid) as target:
        objspace = Objspace(attach(target))
        space, reader = AddressSpace(objspace), Reader(objspace, None, lambda *_: None)
        graph = reader.read(space, reader.chunks(space), wants_graph=True).graph
    write_dump(process)
    entries = map(json.loads, (tmp_path / "dump").read_text(errors="replace").splitlines())
    ours = set(graph.objects.addresses.tolist())
    return graph, {at: entry for entry in entries if (at := int(entry.get("address", "0"), 16)) in ours}


def check_paths(graph, dump):
    assert len(dump) + 10 > graph.object_count > 30_000
    missed = graph.objects.addresses[search_from_roots(graph).parents[: graph.object_count] == UNREACHED]
    assert len(missed) <= len(dump) / 1000, [dump.get(each) for each in missed[:10].tolist()]
