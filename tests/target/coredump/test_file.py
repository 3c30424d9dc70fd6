import gzip
import os
import shutil
import struct

import pytest

from rbsample.errors import AttachError
from rbsample.target.coredump.file import CoreFile
from rbsample.target.memory import BadMemory
from rbsample.target.process import LiveProcess
from tests.support.rubies import find_ruby
from tests.support.situations import Copy, gcore, kernel_core, library_of, park, without_notes


def version_in(core):
    """Reads a constant, which is not dumped."""
    with core:
        symbols = [symbol for binary in core.binaries() if (symbol := binary.symbol("ruby_version"))]
        return core.memory.try_read(symbols[0].address, 5) if symbols else None


@pytest.fixture
def core(start, tmp_path):
    return gcore(park(start, find_ruby("2.5.7").path).pid, tmp_path / "core")


def test_a_core_holds_what_the_process_did(start, tmp_path):
    program = park(start, find_ruby("2.7.2").path)
    with CoreFile(gcore(program.pid, tmp_path / "core")) as core, LiveProcess(program.pid) as live:
        for fact in ("pid", "machine", "word_size", "executable_path"):
            assert getattr(core, fact) == getattr(live, fact)
        assert [core.host_tid(tid) for tid in [*live.task_ids(), 1]] == [*live.task_ids(), None]
        assert {(m.start, m.end, m.offset, m.path) for m in core.mappings() if m.path} == {
            (m.start, m.end, m.offset, m.path) for m in live.mappings() if m.inode
        }
        for dumped, running in zip(core.binaries(), live.binaries(), strict=True):
            assert (dumped.bias, dumped.build_id) == (running.bias, running.build_id)
            assert dumped.data_spans() == running.data_spans()
            code = dumped.code_spans()
            assert core.memory.read_each(code) == [live.memory.read(*span) for span in code]
        for address, size in ((0, 1), (-8, 8), (2**64, 8), (core.mappings()[0].start, 2**40)):
            with pytest.raises(BadMemory):
                core.memory.read(address, size)


@pytest.mark.parametrize("has_file_table", [True, False])
@pytest.mark.parametrize("dumper", ["gcore", "kernel"])
def test_omitted_pages_come_only_from_the_same_binary(start, tmp_path, dumper, has_file_table):
    copy = Copy(find_ruby("2.5.7"), tmp_path / "there")
    if dumper == "gcore":
        core = gcore(park(start, *copy.command).pid, tmp_path / "core")
    else:
        core = kernel_core(start, copy.command, tmp_path)
    assert version_in(CoreFile(core)) == b"2.5.7"
    if not has_file_table:
        without_notes(core, {"NT_FILE"})
    shutil.copytree(copy.folder, tmp_path / "here")
    shutil.copy(library_of(find_ruby("2.6.6")), copy.library)
    assert version_in(CoreFile(core)) is None
    assert version_in(CoreFile(core, tmp_path / "here" / "lib" / copy.library.name)) == b"2.5.7"
    if has_file_table or dumper == "gcore":  # or else nothing in the core names the library
        assert version_in(CoreFile(core, tmp_path / "here" / "bin" / "ruby")) == b"2.5.7"
    with pytest.raises(AttachError, match="is not a program or library of the process"):
        CoreFile(core, copy.library)


def test_the_count_of_many_segments_is_in_a_section(core):
    with CoreFile(core) as plain:
        mappings = plain.mappings()
    data = bytearray(core.read_bytes())
    (sections,), (count,) = struct.unpack_from("<Q", data, 40), struct.unpack_from("<H", data, 56)
    struct.pack_into("<H", data, 56, 0xFFFF)
    struct.pack_into("<I", data, sections + 44, count)
    core.write_bytes(data)
    with CoreFile(core) as extended:
        assert extended.mappings() == mappings


def test_truncated(core):
    for size in (core.stat().st_size // 2, 200, 20):
        os.truncate(core, size)
        with pytest.raises(AttachError, match="truncated"):
            CoreFile(core)


def test_what_is_no_core(tmp_path, ruby):
    (tmp_path / "empty").touch()
    (tmp_path / "text").write_text("puts 1\n" * 100)
    (tmp_path / "core.gz").write_bytes(gzip.compress(b"\x7fELF"))
    os.mkfifo(tmp_path / "fifo")
    reasons = {
        tmp_path / "empty": "not an ELF file",
        tmp_path / "text": "not an ELF file",
        tmp_path / "core.gz": "gzip -d",
        tmp_path / "fifo": "not a regular file",
        tmp_path: "not a regular file",
        tmp_path / "absent": "No such file",
        ruby.path: "an ELF program",
    }
    for path, reason in reasons.items():
        with pytest.raises(AttachError, match=reason):
            CoreFile(path)
