"""Every reference that is read, against those that the collector itself marks."""

from collections import Counter
from pathlib import Path

from rbsample.profile.analysis.heap.graph import Tier
from tests.ruby.heap.dumps import ZOO, check_paths, graph_and_dump
from tests.support.allocators import preloading
from tests.support.scripts import on_rubies, since

HOLDERS = Path(__file__).with_name("holders.rb")
FULLY_READ = ("OBJECT", "ARRAY", "HASH", "STRUCT", "STRING")


def references_in(graph):
    """By address: all references, and those that are no guess."""
    addresses, (firsts, targets, labels) = (
        graph.objects.addresses.tolist(),
        (each.tolist() for each in graph.edges),
    )
    is_certain = [graph.labels.tiers[label] == Tier.CERTAIN for label in labels]
    for number, address in enumerate(addresses):
        edges = range(firsts[number], firsts[number + 1])
        yield (
            address,
            {addresses[targets[at]] for at in edges},
            {addresses[targets[at]] for at in edges if is_certain[at]},
        )


@on_rubies("2.7.2", "3.2.2", "3.4.8", "4.0.6")
def test_they_are_those_of_dump_all(start, every_ruby, tmp_path):
    holders, program = HOLDERS.read_text().partition("$stdout.sync")[0], tmp_path / "program.rb"
    program.write_text(f"%w[optparse erb set].each {{ |name| require name }}\n{holders}GC.enable")
    graph, dump = graph_and_dump(start, every_ruby, program, tmp_path)
    compared, invented, missed = Counter(), [], []
    for address, every, certain in references_in(graph):
        entry = dump.get(address, {})
        if not entry.get("flags", {}).get("old"):  # the young may have changed since
            continue
        theirs = {int(each, 16) for each in entry.get("references", [])} & dump.keys()
        if entry["type"] == "ARRAY" and entry.get("shared"):  # its items are read without the Array between
            certain -= {int(each, 16) for root in theirs for each in dump[root].get("references", [])}
        own_class = {int(entry.get("class", "0"), 16), address}
        compared[entry["type"]] += 1
        invented += [(entry, dump[each]) for each in certain - theirs - own_class if each in dump]
        missed += [entry] * bool(entry["type"] in FULLY_READ and theirs - every - own_class)
    assert not invented
    assert not missed
    assert all(compared[kind] > 50 for kind in (*FULLY_READ, "CLASS", "DATA", "IMEMO"))


@on_rubies(*since(2, 7), "debian")
def test_the_survivors_of_a_zoo_have_paths(start, every_ruby, tmp_path):
    check_paths(*graph_and_dump(start, every_ruby, ZOO, tmp_path))


@on_rubies("debian")
def test_and_with_jemalloc(start, every_ruby, tmp_path):
    check_paths(*graph_and_dump(start, every_ruby, ZOO, tmp_path, env=preloading("jemalloc")))
