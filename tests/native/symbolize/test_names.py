import os
import re
import shutil
from contextlib import closing
from pathlib import Path

import pytest

from rbsample.native.symbolize.demangle import demangle
from rbsample.native.symbolize.perf_map import PerfMap, open_perf_map
from rbsample.native.symbolize.symbolizer import Symbolizer
from tests.native.unwinding import Resting, names
from tests.support.rubies import LATEST, find_ruby
from tests.support.situations import NOBODY, library_of, run


@pytest.fixture
def rest_in_copy(ruby, extension, start, tmp_path):
    """Runs a copy of the extension that `alter` has been at."""

    def rest(alter):
        *command, original = extension(ruby)
        shutil.copytree(original.parent, tmp_path, dirs_exist_ok=True)
        alter(tmp_path / "ext.so")
        program = start(*command, tmp_path / "ext.so", "-e", "Ext.outer { Ext.rest }")
        return Resting(program)

    return rest


def named(resting, frames):
    notes = []
    with closing(Symbolizer(resting.catalog, notes.append)) as symbolizer:
        return [symbolizer.expand(frame) for frame in frames], notes


def in_extension(resting):
    return [site.frame for site in resting.stack().sites if site.frame.code.binary.endswith("ext.so")]


def addr2line(path, offsets):
    """For each offset its functions, files and lines, outermost first."""
    output = run("addr2line", "-aifC", "-e", path, *map(hex, offsets))
    chains = []
    for block in re.split(r"^0x[0-9a-f]{16}\n", output, flags=re.MULTILINE)[1:]:
        locations = re.findall(r"(.*)\n(.*):(\d+).*\n", block)
        chains.append([(name, os.path.normpath(file), int(line)) for name, file, line in reversed(locations)])
    return chains


@pytest.mark.parametrize("options", [[], ["--remove-section=.debug_aranges"], ["--compress-debug-sections"]])
def test_inline_chains_equal_addr2lines(options, rest_in_copy):
    resting = rest_in_copy(lambda path: run("objcopy", *options, path))
    binary = resting.library("ext.so")
    ((code, size),) = binary.code_spans()
    sites = [resting.regions.site(address) for address in range(code, code + size)]
    frames = [site.frame for site in sites if site.symbol and site.rule]
    chains, notes = named(resting, frames)
    found = [[(frame.name, frame.path, frame.line) for frame in chain] for chain in chains]
    assert found == addr2line(binary.path, [frame.code.offset for frame in frames])
    assert not notes
    named_chains = {tuple(frame.name for frame in chain) for chain in chains}
    assert ("hot_caller", "hot_middle", "hot_leaf") in named_chains
    assert ("shapes::Spinner<long>::spin(long)", "shapes::Spinner<long>::add(long)") in named_chains
    for frame, chain in zip(frames, chains, strict=True):
        assert [each.code for each in chain] == [
            frame.code._replace(inlined=n > 0) for n in range(len(chain))
        ]


def test_a_frame_keeps_its_files_build_id(ruby, extension, start):
    frame = in_extension(Resting(start(*extension(ruby), "-e", "Ext.rest")))[0]
    assert f"Build ID: {frame.code.build_id}\n" in run("readelf", "-n", extension(ruby)[-1])


def test_without_a_symbol_a_frame_is_the_start_of_its_function(ruby, extension, rest_in_copy):
    rows = [line.split() for line in run("nm", "--defined-only", extension(ruby)[-1]).splitlines()]
    starts = {name: int(address, 16) for address, _, name in rows}
    frames = in_extension(rest_in_copy(lambda path: run("strip", path)))
    functions = ["ext_outer", "yield_to_ruby", "ext_rest", "rest"]
    assert [frame.name for frame in frames] == [f"ext.so+{starts[name]:#x}" for name in functions]


def test_a_separate_debug_file_gives_names_and_lines(rest_in_copy):
    def split(path):
        run("objcopy", "--only-keep-debug", path, f"{path}.debug")
        run("objcopy", "--strip-all", f"--add-gnu-debuglink={path}.debug", path)

    resting = rest_in_copy(split)
    (frame,), *_ = named(resting, in_extension(resting))[0]
    assert (frame.name, Path(frame.path).name) == ("ext_outer", "ext.c")
    assert "yield_to_ruby(1)" in Path(frame.path).read_text().splitlines()[frame.line - 1]


def test_damaged_dwarf_leaves_the_symbols(rest_in_copy, tmp_path):
    (tmp_path / "noise").write_bytes(bytes(range(256)) * 50)
    resting = rest_in_copy(
        lambda path: run("objcopy", f"--update-section=.debug_info={tmp_path}/noise", path)
    )
    frames = in_extension(resting)
    assert named(resting, frames)[0] == [[frame] for frame in frames]


def test_a_reader_that_fails_is_reported_once(ruby, extension, start, monkeypatch):
    monkeypatch.setattr("sys.executable", shutil.which("false"))
    resting = Resting(start(*extension(ruby), "-e", "Ext.rest"))
    frames = in_extension(resting)
    chains, (note,) = named(resting, frames)
    assert chains == [[frame] for frame in frames]
    assert "ext.so lack lines" in note


def test_cxx_and_rust_are_demangled():
    assert (
        demangle("_ZNSt6vectorIiSaIiEE9push_backERKi")
        == "std::vector<int, std::allocator<int> >::push_back(int const&)"
    )
    assert (
        demangle("_ZN4core3ptr24drop_in_place$LT$u32$GT$17h0123456789abcdefE")
        == "core::ptr::drop_in_place<u32>"
    )
    assert demangle("_RNvNtCs1234_7mycrate3foo3bar") == "mycrate::foo::bar"
    for symbol in ("main", "_Z", "_R", "_RNv", "_ZN99short", "_Reserved"):
        assert demangle(symbol) == symbol


def test_yjits_own_symbols_equal_cxxfilts():
    words = run("nm", "--defined-only", library_of(find_ruby(LATEST))).split()
    symbols = [word for word in words if re.fullmatch(r"_ZN4yjit.*17h[0-9a-f]{16}E", word)]
    assert len(symbols) > 100
    expected = run("c++filt", input="\n".join(symbols)).splitlines()
    assert list(map(demangle, symbols)) == [name[: -len("::h") - 16] for name in expected]


@pytest.fixture
def perf_mapped(extension, start):
    script = "def waits() Ext.rest end; waits"
    program = start(*extension(find_ruby("3.4.8")), "--yjit-perf", "--yjit-call-threshold=1", "-e", script)
    path = Path(program.line().removeprefix("YJIT perf map: "))
    yield Resting(program), path
    path.unlink()


def test_a_perf_map_names_jit_code(perf_mapped):
    resting, _ = perf_mapped
    stack = resting.stack()
    assert "[JIT] waits@-e:1" in names(stack)
    assert stack.is_whole


def test_a_perf_map_from_before_the_process_is_ignored(perf_mapped):
    resting, path = perf_mapped
    open_perf_map(resting.process).close()
    os.utime(path, (0, 0))
    assert open_perf_map(resting.process) is None


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root")
def test_another_users_perf_map_is_ignored(perf_mapped):
    resting, path = perf_mapped
    os.chown(path, NOBODY, NOBODY)
    assert open_perf_map(resting.process) is None


def test_a_fifo_in_place_of_the_perf_map_does_not_block(perf_mapped):
    resting, path = perf_mapped
    path.unlink()
    os.mkfifo(path)
    assert "(JIT code)" in names(resting.stack())


def test_a_perf_map_is_read_as_it_grows(tmp_path):
    path = tmp_path / "perf.map"
    path.write_bytes(b"1000 10 first\n2000 10 sec")
    perf_map = PerfMap(lambda: path.open("rb"))
    assert [perf_map.name(address) for address in (0xFFF, 0x100F, 0x1010, 0x2000)] == [
        None,
        "first",
        None,
        None,
    ]
    path.write_bytes(b"1000 10 first\n2000 10 second \x1b[m\n")
    assert perf_map.name(0x2000) == "second \\e[m"
