"""C memory is charged to its owner, or listed as lost."""

from collections import defaultdict
from statistics import median

import pytest

from tests.support.allocators import preloading
from tests.support.scripts import on_rubies, script
from tests.support.situations import gcore
from tests.support.tools import rbsample

pytestmark = on_rubies("debian")

# Prints how much malloc's use rose for each kind of object.
OWNERS = """
%w[rubygems fiddle json zlib openssl nokogiri sqlite3].each { |name| require name }
def in_use
  4.times { GC.start }
  reader, writer = IO.pipe
  errors = $stderr.dup
  $stderr.reopen(writer)
  Fiddle::Function.new(Fiddle::Handle::DEFAULT["malloc_stats"], [], Fiddle::TYPE_VOID).call
  $stderr.reopen(errors)
  writer.close
  reader.read.scan(/in use bytes += +(\\d+)/).last[0].to_i
end
XML = "<r>#{"<a b='c'>text</a>" * 300}</r>"
key, certificate = OpenSSL::PKey::EC.generate("prime256v1"), OpenSSL::X509::Certificate.new
certificate.not_before = certificate.not_after = Time.now
certificate.public_key = key
certificate.subject = certificate.issuer = OpenSSL::X509::Name.new(Array.new(50) { |n| ["OU", "unit #{n}"] })
PEM = certificate.sign(key, "SHA256").to_pem
TABLE = "create table t as select zeroblob(200000)"
MAKERS = {
  "Nokogiri::XML::Document" => -> { Nokogiri::XML(XML).then { |page| [page.root.child, page.xpath("//a")] } },
  "Zlib::Deflate" => -> { Zlib::Deflate.new },
  "OpenSSL::X509::Certificate" => -> { Array.new(20) { OpenSSL::X509::Certificate.new(PEM) } },
  "SQLite3::Database" => -> { SQLite3::Database.new(":memory:").tap { |db| db.execute(TABLE) } },
}
KEPT = []
rises = MAKERS.transform_values do |make|
  make.call
  before = in_use
  KEPT << Array.new(50) { make.call }
  in_use - before
end
ready rises.to_json
"""

LEAK = """
require "fiddle"
def leak(count) count.times { Fiddle::Pointer.new(Fiddle.malloc(1000))[0, 1000] = "hunter2," * 125 } end
"""


def by_class(census, key):
    return {row["name"]: row[key] for row in census["classes"]}


def test_each_class_is_charged_what_malloc_gave_it(start, every_ruby, heap, tmp_path):
    """In one process of ten, a stale word gives another owner up to a tenth of SQLite's linked pages."""
    charged, truths = defaultdict(list), {}
    for _ in range(7):
        program = script(start, every_ruby, OWNERS)
        census, truths = heap("-p", program.pid), program.said
        for name, truth in truths.items():
            charged[name].append(by_class(census, "bytes")[name] / truth)
    for name, shares in charged.items():
        # OpenSSL's own tables take a megabyte, and go to whichever of its objects is nearest.
        shared = 1.2e6 / truths[name] * name.startswith("OpenSSL")
        assert 0.96 < median(shares) < 1.04 + shared, (name, shares)
    assert census["malloc"]["lost_bytes"] < 100_000
    assert by_class(heap("--core", gcore(program.pid, tmp_path / "core")), "bytes") == by_class(
        census, "bytes"
    )

    retainers = heap("-p", program.pid, "--retainers", "Nokogiri::XML::Document")
    assert (retainers["paths"][0]["steps"][0], retainers["no_path"]["count"]) == ("KEPT", 0)
    nodes = 40 * by_class(census, "count")["Nokogiri::XML::Element"]
    assert retainers["paths"][0]["bytes"] == pytest.approx(
        program.said["Nokogiri::XML::Document"] + nodes, 0.05
    )


def test_a_document_that_only_its_node_holds(start, every_ruby, heap):
    source = """
    %w[rubygems nokogiri].each { |name| require name }
    TITLES = Array.new(200) { Nokogiri::XML("<r>#{"<a/>" * 100}</r>").root.child }
    4.times { GC.start }
    ready
    """
    (path,) = heap("-p", script(start, every_ruby, source).pid, "--retainers", "Nokogiri::XML::Document")[
        "paths"
    ]
    assert (
        " -> ".join(path["steps"])
        == "TITLES -> Array[] -> Nokogiri::XML::Element (C data) -> Nokogiri::XML::Document"
    )
    assert path["count"] == 200


@pytest.mark.parametrize(("allocator", "size"), [("glibc", 1008), ("jemalloc", 1024)])
def test_a_leak_is_listed_by_size_and_never_shown(start, every_ruby, heap, allocator, size):
    options = {} if allocator == "glibc" else {"env": preloading(allocator)}
    pid = script(
        start, every_ruby, f"{LEAK}GC.disable; leak(20_000); GC.enable; GC.start; ready", **options
    ).pid
    malloc = heap("-p", pid)["malloc"]
    assert malloc["lost_bytes"] == pytest.approx(20_000 * size, 0.02)
    assert malloc["lost"][0]["size"] == size
    text = rbsample("heap", "-p", pid).stdout
    assert "A C leak" in text
    assert "hunter2" not in text + str(malloc)


def test_what_comes_and_goes_meanwhile_is_no_leak(start, every_ruby, heap):
    source = """
    require "zlib"
    puts "ready"
    def work() Array.new(500) { "x" * rand(3000) } << Zlib::Deflate.new end
    Array.new(3) { Thread.new { loop { work; sleep 0.001 } } }.each(&:join)
    """
    pid = script(start, every_ruby, source).pid
    for _ in range(3):
        assert heap("-p", pid)["malloc"]["lost_bytes"] < 1 << 20


def test_without_room_for_the_chunks_the_census_says_so(start, every_ruby, heap):
    census = heap("-p", script(start, every_ruby, "ready").pid, "--max-memory", 50)
    assert "the limit is 50 MB. So that is left out." in census["notes"][0]
    assert (census["malloc"]["lost_bytes"], by_class(census, "slot_only")["Class"]) == (None, True)


def test_a_heap_that_c_code_has_overwritten(start, every_ruby, heap):
    """One chunk's size is nonsense, and the list of a free one leads back to itself."""
    source = """
    require "fiddle"
    GC.disable
    blocks = Array.new(20_000) { Fiddle.malloc(3000) }
    header, links = Fiddle::Pointer.new(blocks[5000] - 8), Fiddle::Pointer.new(blocks[9000])
    size, loop, line = [-16].pack("q"), [blocks[9000] - 16].pack("q") * 2, "ready\\n"
    2.times do |round| # the first makes the VM's caches, so that the second calls no malloc
      Fiddle.free(round * blocks[9000])
      header[0, 8 * round] = size
      links[0, 16 * round] = loop
      $stdout.syswrite(round == 0 ? "" : line)
      sleep round * 1000
    end
    """
    census = heap("-p", script(start, every_ruby, source).pid)
    assert "malloc's lists changed" in census["notes"][0]
    assert census["malloc"]["lost_bytes"] == pytest.approx(20_000 * 3008, 0.01)
