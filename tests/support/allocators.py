"""Ruby on other allocators, and what those say of themselves."""

import os
import re
from glob import glob

from tests.support.tools import missing

_LIBRARIES = {"jemalloc": "libjemalloc.so.2", "tcmalloc": "libtcmalloc_minimal.so.4"}

# Eight threads leave their arenas full of holes. Some blocks are large enough for mappings of their own.
FRAGMENTS = """
require "fiddle"
KEPT = Array.new(3) { |n| "x" * (40_000_000 + n) }
threads = Array.new(8) do |number|
  Thread.new do
    all = Array.new(number == 0 ? 90_000 : 8000) { |n| "x" * (700 + n % 600) }
    all += Array.new(5000) { |n| Array.new(90 + n % 9) }
    all.each_with_index { |each, n| each.clear unless n % 10 == 0 }
    KEPT << all
    sleep
  end
end
sleep 0.01 until KEPT.size == 11
asleep(*threads)
GC.start
GC.disable
def c(name, *types) Fiddle::Function.new(Fiddle::Handle::DEFAULT[name], types, Fiddle::TYPE_INT) end
"""
_GLIBC = 'c("malloc_stats").call; ready'
_JEMALLOC = """
mallctl = c("mallctl", *[Fiddle::TYPE_VOIDP] * 4, Fiddle::TYPE_SIZE_T)
mallctl.call("epoch", nil, nil, [1].pack("Q"), 8)
figures = %w[allocated active arenas.4096.pdirty arenas.4096.pmuzzy].map do |name|
  mallctl.call("stats.#{name}", value = [0].pack("Q"), [8].pack("Q"), nil, 0).zero? or abort name
  value.unpack1("Q")
end
ready figures.inspect
"""


def preloading(name):
    """An environment."""
    paths = glob(f"/usr/lib/*/{_LIBRARIES[name]}") or missing(name)
    return os.environ | {"LD_PRELOAD": paths[0]}


def with_glibc_s_figures(tmp_path, run):
    """`run(source, **options)` starts it. Gives it, with its bytes in use and free and its arenas."""
    with open(tmp_path / "stats", "w") as errors:
        program = run(FRAGMENTS + _GLIBC, stderr=errors)
    text = (tmp_path / "stats").read_text()
    system, in_use = map(int, re.findall(r"bytes += +(\d+)", text.partition("Total")[2])[:2])
    return program, (in_use, system - in_use, text.count("Arena"))


def with_jemalloc_s_figures(run):
    program = run(FRAGMENTS + _JEMALLOC)
    allocated, active, dirty, muzzy = program.said
    return program, (allocated, active - allocated + (dirty + muzzy) * os.sysconf("SC_PAGESIZE"))


def check_figures(malloc, allocator, figures):
    assert malloc["allocator"] == allocator
    for key, truth in zip(("in_use_bytes", "free_bytes", "arenas"), figures, strict=False):
        assert abs(malloc[key] - truth) <= 0.005 * truth, (key, malloc[key], truth)
    assert min(figures[:2]) > 20e6
    assert malloc["lost_bytes"] < 200_000
