"""Damaged cores, images and ELF files give a clean error or a partial answer, in bounded time and memory."""

import os
import random
import struct
from contextlib import contextmanager, suppress

import pytest

from rbsample.errors import AttachError
from rbsample.ruby.attach.discovery import LayoutRefused, attach
from rbsample.target.coredump.file import CoreFile
from rbsample.target.elf.file import ElfFile, try_elf_file
from tests.support.bounds import within_bounds
from tests.support.rubies import find_ruby
from tests.support.situations import Copy, gcore, library_of, park

EXTREMES = [0, 1, 0xFF, 0xFFFF, 2**31, 2**32 - 1, 2**40, 2**63, 2**64 - 1]


@contextmanager
def damaged(path, regions, chance):
    """Overwrites a few words within `regions` of the file, and afterwards mends them."""
    with open(path, "r+b", buffering=0) as file:
        saved = []
        for _ in range(chance.choice([1, 2, 8, 40])):
            start, size = chance.choice(regions)
            width = chance.choice([1, 2, 4, 8])
            offset = start + chance.randrange(size // width) * width
            saved.append((os.pread(file.fileno(), width, offset), offset))
            value = chance.choice([*EXTREMES, chance.getrandbits(64), chance.getrandbits(12)])
            os.pwrite(file.fileno(), struct.pack("<Q", value)[:width], offset)
        yield
        for data, offset in reversed(saved):
            os.pwrite(file.fileno(), data, offset)


def outcomes(path, regions, examine, rounds):
    """The set of what `examine` returns for each seeded damage."""
    seen = set()
    descriptors = len(os.listdir("/proc/self/fd"))
    for seed in range(rounds):
        with damaged(path, regions, random.Random(seed)), within_bounds(seed):
            seen.add(examine(path))
    assert len(os.listdir("/proc/self/fd")) <= descriptors
    return seen


def examine_core(path):
    version = None
    with suppress(AttachError), CoreFile(path) as core:
        version = "none"
        assert core.machine and core.mappings()
        for binary in core.binaries():
            core.memory.read_each([(start, 64) for start, _ in binary.data_spans() + binary.code_spans()])
            assert binary.path
            if binary.image.soname.startswith("libruby") or "libruby" in binary.path:
                assert binary.origin
                binary.image.exported_table()
                if symbol := binary.symbol("ruby_version"):
                    version = "found" if core.memory.try_read(symbol.address, 5) == b"2.5.7" else "unreadable"
    return version


@pytest.fixture
def core(start, tmp_path):
    return gcore(park(start, *Copy(find_ruby("2.5.7"), tmp_path).strip().command).pid, tmp_path / "core")


def test_core_headers_and_notes(core):
    with open(core, "rb") as file:
        parsed = ElfFile(file)
        notes = parsed.segments[0]
        table = notes.offset + parsed.read(notes.offset, notes.file_size).index(b"ELIFCORE")
        regions = [(0, 64), (64, parsed.header.segments_size), (notes.offset, 600), (table - 8, 600)]
    assert outcomes(core, regions, examine_core, 200) >= {None, "found"}


def regions_of(core, spans):
    with open(core, "rb") as file:
        loads = ElfFile(file).segments
    return [
        (load.offset + address - load.address, size)
        for address, size in spans
        for load in loads
        if load.address <= address < load.address + load.file_size
    ]


def examine_vm(path):
    try:
        with CoreFile(path) as core:
            return attach(core).findings.version
    except AttachError as error:
        return type(error)


@pytest.mark.parametrize("version", ["2.5.7", "3.2.2"])
def test_the_structs_that_attaching_checks(start, tmp_path, version):
    core = gcore(park(start, find_ruby(version).path).pid, tmp_path / "core")
    with CoreFile(core) as intact:
        vm = attach(intact)
        structs = [
            vm.address,
            *(vm.word(f) for f in ("vm.main_thread", "vm.main_ractor") if vm.layout.has(f)),
        ]
    regions = regions_of(core, [(address, size) for address in structs for size in (64, 640)])
    assert outcomes(core, regions, examine_vm, 40) == {version, LayoutRefused}


def test_mapped_images(core):
    with CoreFile(core) as intact:
        (binary,) = [binary for binary in intact.binaries() if "libruby" in binary.path]
        dynamic = next(
            binary.bias + segment.address for segment in binary.image.segments if segment.type == 2
        )
    regions = regions_of(core, [(binary.image.start, 1024), (binary.image.start, 16384), (dynamic, 512)])
    assert outcomes(core, regions, examine_core, 150) >= {"none", "unreadable", "found"}


def examine_file(path):
    with open(path, "rb") as file:
        parsed = try_elf_file(file)
        if parsed is None:
            return None
        assert len(parsed.build_id) <= 128
        table = parsed.symbol_table()
        return bool(table and table.find("vm_exec_core")), parsed.has_dwarf, parsed.debug_link() is None


def test_elf_files(tmp_path):
    path = tmp_path / "libruby.so"
    path.write_bytes(library_of(find_ruby("2.3.3")).read_bytes())
    with open(path, "rb") as file:
        header = ElfFile(file).header
    regions = [(0, 64), (64, 1024), (header.sections_offset, header.section_count * 64)]
    assert outcomes(path, regions, examine_file, 250) >= {None, (True, True, True), (False, False, True)}
