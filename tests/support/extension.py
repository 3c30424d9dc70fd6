"""The test extension of tests/native/fixtures, built for one Ruby."""

import os
import subprocess
from functools import cache

from tests.support.tools import ROOT, missing, tool

FIXTURES = ROOT / "tests" / "native" / "fixtures"
# From Ruby to C and back, across the library that has no tables, and down to an inlined function.
WORKLOAD = """
def a() Ext.outer { b } end
def b() Ext.crossing { Ext.inner(1_000_000) } end
300.times { a }
$stdout.sync = true
puts :ready
a while true
"""
WORKLOAD_STACK = [
    *("<main>", "Object#a", "Ext.outer", "ext_outer", "yield_to_ruby", "block in Object#a", "Object#b"),
    *("Ext.crossing", "ext_crossing", "fp_outer", "fp_inner", "yield_to_ruby", "block in Object#b"),
    *("Ext.inner", "ext_inner", "hot_caller", "hot_middle", "hot_leaf"),
]

_HEADER_FOLDERS = "puts RbConfig::CONFIG.values_at('rubyhdrdir', 'rubyarchhdrdir')"
_SHARED = ["-O2", "-g", "-shared", "-fPIC", "-Wl,--build-id"]
# -g leaves a .debug_frame, which is never loaded. gdb goes by that, and so is a fair judge.
_NO_TABLES = ["-fno-omit-frame-pointer", "-fno-asynchronous-unwind-tables", "-fno-unwind-tables"]


def build_extension(ruby, folder):
    """Leaves ext.so and libfp.so in `folder`, and returns the options that make `ruby` load them."""
    gcc = tool("gcc")
    tool("g++")
    includes = include_options(ruby.path)
    pointers = [FIXTURES / "frame_pointers.c", "-o", folder / "libfp.so"]
    subprocess.run([gcc, *_SHARED, *_NO_TABLES, *pointers], check=True)
    sources = [FIXTURES / "ext.c", FIXTURES / "cxx.cc", "-o", folder / "ext.so"]
    linking = [f"-L{folder}", "-lfp", "-Wl,-rpath,$ORIGIN"]
    subprocess.run([gcc, *_SHARED, "-fomit-frame-pointer", *includes, *sources, *linking], check=True)
    return ["--disable-gems", "-r", folder / "ext.so"]


@cache
def include_options(ruby):
    folders = subprocess.run(
        [ruby, "-e", _HEADER_FOLDERS], capture_output=True, text=True
    ).stdout.splitlines()
    if not os.path.exists(f"{folders[0]}/ruby.h"):
        missing("ruby-dev")
    return [f"-I{folder}" for folder in folders]
