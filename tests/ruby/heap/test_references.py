"""Every reference that is read, against those that the collector itself marks."""

import json
from collections import Counter
from pathlib import Path

from rbsample.ruby.attach.discovery import attach
from rbsample.ruby.heap.contents import Contents
from rbsample.ruby.heap.graph import read_graph
from rbsample.ruby.heap.objspace import Objspace
from rbsample.ruby.heap.pages import walk_heap
from rbsample.ruby.heap.references import References
from rbsample.ruby.heap.roots import Labels, Roots
from rbsample.target.process import LiveProcess
from tests.support.scripts import on_rubies

HOLDERS = Path(__file__).with_name("holders.rb")
DUMPING = f"""
%w[objspace optparse erb set].each {{ |name| require name }}
dump = File.open(ARGV.pop, "w")
load {str(HOLDERS)!r}
ObjectSpace.dump_all(output: dump)
dump.close
"""
FULLY_READ = ("OBJECT", "ARRAY", "HASH", "STRUCT", "STRING")


def references_of(pid):
    """By address: all references, and those that are no guess."""

    def read(walk):
        contents, labels = Contents(objspace), Labels()
        return read_graph(walk, contents, References(contents, labels, Roots(contents, labels)), None), labels

    with LiveProcess(pid) as process:
        objspace = Objspace(attach(process))
        graph, labels = walk_heap(objspace, read, lambda *_: None)
    addresses, firsts, targets = graph.addresses.tolist(), graph.first_edges.tolist(), graph.targets.tolist()
    is_weak, found = [labels.is_weak[label] for label in graph.labels.tolist()], {}
    for number, address in enumerate(addresses[:-1]):
        edges = [at for at in range(firsts[number], firsts[number + 1]) if targets[at] < len(addresses) - 1]
        certain = {addresses[targets[at]] for at in edges if not is_weak[at]}
        found[address] = {addresses[targets[at]] for at in edges}, certain
    return found


@on_rubies("2.7.2", "3.2.2", "3.4.8", "4.0.6")
def test_they_are_those_of_dump_all(start, every_ruby, tmp_path):
    program = start(every_ruby.path, "-e", DUMPING, tmp_path / "dump")
    program.line()
    ours = references_of(program.pid)
    program.process.stdin.close()
    assert program.process.wait(60) == 0
    compared, invented, missed = Counter(), [], []
    for entry in map(json.loads, (tmp_path / "dump").read_text(errors="replace").splitlines()):
        address = int(entry.get("address", "0"), 16)
        if address not in ours or not entry.get("flags", {}).get("old"):  # the young may have changed since
            continue
        every, certain = ours[address]
        theirs = {int(each, 16) for each in entry.get("references", [])} & ours.keys()
        own_class = {int(entry.get("class", "0"), 16), address}
        compared[entry["type"]] += 1
        invented += [entry] * bool(certain - theirs - own_class)
        missed += [entry] * bool(entry["type"] in FULLY_READ and theirs - every - own_class)
    assert not invented
    assert not missed
    assert all(compared[kind] > 50 for kind in (*FULLY_READ, "CLASS", "DATA", "IMEMO"))
