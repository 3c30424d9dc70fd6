import mmap
import os
import random
import shutil
import subprocess
import sys
from functools import partial

import pytest

from rbsample.target.process import LiveProcess
from tests.support.rubies import find_ruby
from tests.support.situations import Copy, build_id_of, library_of, park, run, symbols_of, unprivileged
from tests.support.tools import ROOT


def libruby(process):
    (found,) = [binary for binary in process.binaries() if "/libruby" in binary.path]
    return found


ASK = """
import sys
from rbsample.target.process import LiveProcess
process = LiveProcess(int(sys.argv[1]))
(binary,) = [binary for binary in process.binaries() if sys.argv[2] in binary.path]
print(eval(sys.argv[3]))
"""


def ask_as_owner(pid, name, expression):
    """Only root may open /proc/PID/map_files, so another user has to find a binary's file another way."""
    command = [*unprivileged(), sys.executable, "-c", ASK, str(pid), name, expression]
    return subprocess.check_output(command, cwd=ROOT, text=True).strip()


def test_symbols_agree_with_readelf(start, every_ruby):
    expected = symbols_of(library_of(every_ruby))
    names = random.Random(1).sample(
        sorted(name for name in expected if name.startswith(("rb_", "ruby_"))), 100
    )
    with LiveProcess(park(start, every_ruby.path).pid) as process:
        binary = libruby(process)
        assert binary.build_id == build_id_of(library_of(every_ruby))
        for name in names:
            address, size, source = binary.symbol(name)
            assert (address - binary.bias, size, source) == expected[name], name
        assert binary.symbol("ruby_versio") is binary.symbol("malloc") is None
        version = binary.symbol("ruby_version")
        assert process.memory.read(version.address, version.size) == every_ruby.version.encode() + b"\0"
        [executable] = [binary.path for binary in process.binaries() if binary.is_executable]
        assert executable == process.executable_path == os.path.realpath(every_ruby.path)


def test_data_spans_hold_the_variables_and_can_be_read(start):
    with LiveProcess(park(start, find_ruby("3.4.8").path).pid) as process:
        binary = libruby(process)
        spans = binary.data_spans()
        for name in ("ruby_current_vm_ptr", "ruby_global_symbols"):
            assert any(0 <= binary.symbol(name).address - address < size for address, size in spans)
        assert 50_000 < len(b"".join(process.memory.read_each(spans))) < 1_000_000


@pytest.mark.parametrize("flags", [["-Wl,--hash-style=sysv"], ["-Wl,--hash-style=gnu"], ["-no-pie"]])
def test_exported_symbols_come_from_the_image(start, tmp_path, flags):
    source = 'int answer = 42; int main() { printf("%p\\n", &answer); fflush(stdout); getchar(); }'
    path = tmp_path / "program"
    run("gcc", "-include", "stdio.h", "-rdynamic", "-s", *flags, "-xc", "-", "-o", path, input=source)
    program = start(path)
    address = int(program.line(), 16)
    with LiveProcess(program.pid) as process:
        (binary,) = [binary for binary in process.binaries() if binary.is_executable]
        assert binary.exported("answer") == (address, 4, ".dynsym")
        assert binary.exported("question") is None
        table = binary.symbol_table()
        assert table.find("answer").value == address - binary.bias
        assert f"contains {len(table.entries) // 24} entries" in run("readelf", "--dyn-syms", path)


def test_an_elf_file_mapped_to_be_read_is_no_binary(ruby):
    with open(ruby.path, "rb") as file, LiveProcess(os.getpid()) as process:
        before = [binary.path for binary in process.binaries()]
        with mmap.mmap(file.fileno(), 0, mmap.MAP_PRIVATE, mmap.PROT_READ):
            assert [binary.path for binary in process.binaries()] == before
    assert "[vdso]" in before


def test_a_replaced_library_is_never_taken_for_the_mapped_one(start, tmp_path):
    copy = Copy(find_ruby("3.4.8"), tmp_path)
    ask = partial(ask_as_owner, park(start, *unprivileged(), *copy.command).pid, "/libruby")
    assert ask("binary.symbol('ruby_current_vm_ptr').source") == ".symtab"
    copy.library.unlink()
    shutil.copy(library_of(find_ruby("3.3.6")), copy.library)
    assert ask("binary.open_elf(), binary.symbol('ruby_current_vm_ptr')") == "(None, None)"
    assert ask("process.memory.read(binary.symbol('ruby_version').address, 5)") == "b'3.4.8'"
    assert ask("binary.origin") == "the mapped image, as the file was deleted or replaced"


def test_a_deleted_executable_is_still_opened(start, ruby, tmp_path):
    copy = Copy(ruby, tmp_path)
    pid = park(start, *unprivileged(), *copy.command).pid
    copy.executable.unlink()
    is_same = f"binary.open_elf().read() == open({str(ruby.path)!r}, 'rb').read()"
    assert ask_as_owner(pid, "bin/ruby", is_same) == "True"


@pytest.mark.parametrize("version", ["2.3.3", "3.4.8"], ids=["by build id", "by checksum"])
def test_a_debug_file_is_verified(start, tmp_path, version):
    debug_file = tmp_path / "lib" / ".debug" / "ruby.debug"
    copy = Copy(find_ruby(version), tmp_path).split_debug_file(debug_file)
    with LiveProcess(park(start, *copy.command).pid) as process:
        assert libruby(process).symbol("vm_exec_core").source == f"debug file {debug_file}"
        with libruby(process).open_debug_elf() as file:
            assert file.read() == debug_file.read_bytes()
        run("objcopy", "--only-keep-debug", library_of(find_ruby("3.3.6")), debug_file)
        assert libruby(process).symbol("vm_exec_core") is None
        debug_file.unlink()
        os.mkfifo(debug_file)
        assert libruby(process).open_debug_elf() is None
