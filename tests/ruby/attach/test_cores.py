"""Snapshots of core files, here and far from where they were taken."""

import os
import shutil

import pytest

from rbsample.target.coredump.file import CoreFile
from rbsample.target.elf.file import ElfFile
from tests.support.parked import read_parked
from tests.support.rubies import find_ruby
from tests.support.situations import Copy, after, gcore, kernel_core, park, without_notes
from tests.support.tools import rbsample


def test_gcore_here_and_elsewhere(start, every_ruby, tmp_path):
    copy = Copy(every_ruby, tmp_path / "ruby").strip()
    core = gcore(park(start, *copy.command).pid, tmp_path / "core")
    assert read_parked(CoreFile(core)).version == every_ruby.version
    shutil.rmtree(copy.folder)
    read_parked(CoreFile(core), every_ruby.version)
    read_parked(CoreFile(without_notes(core, {"NT_FILE", "NT_AUXV"})), every_ruby.version)
    core.unlink()  # since 3.3 it has 400 MB of zeros


@pytest.mark.parametrize("contents", ["0x33", "0x03"], ids=["usual", "no ELF headers"])
def test_a_kernel_core_from_elsewhere(start, ruby, tmp_path, contents):
    copy = Copy(ruby, tmp_path / "ruby").strip()
    core = kernel_core(
        start, [*after(f"echo {contents} >/proc/self/coredump_filter"), *copy.command], tmp_path
    )
    shutil.rmtree(copy.folder)
    read_parked(CoreFile(core), ruby.version)
    read_parked(CoreFile(without_notes(core, {"NT_FILE"})), ruby.version)
    assert "--force-version" in rbsample("snapshot", "--core", core).stderr


def test_a_core_with_the_loaders_elf_header_but_not_rubys(start, ruby, tmp_path):
    """Older gdbs wrote such cores."""
    copy = Copy(ruby, tmp_path / "ruby").strip()
    core = gcore(park(start, *copy.command).pid, tmp_path / "core")
    shutil.rmtree(copy.folder)
    with CoreFile(core) as intact:
        starts = {binary.image.start for binary in intact.binaries() if "/ld-" not in binary.path}
    with open(core, "r+b") as file:
        for segment in ElfFile(file).segments:
            if segment.address in starts and segment.file_size:
                os.pwrite(file.fileno(), bytes(64), segment.offset)
    with CoreFile(core) as damaged:
        paths = [binary.path for binary in damaged.binaries()]
    assert any("/ld-" in path for path in paths) and not any("libruby" in path for path in paths)
    assert read_parked(CoreFile(core), ruby.version).binary is None
    core.unlink()


def test_the_command(start, tmp_path):
    copy = Copy(find_ruby("2.7.2"), tmp_path / "there")
    pid = park(start, *copy.command).pid
    core = gcore(pid, tmp_path / "core")
    live = rbsample("snapshot", "-p", pid, "--no-operations").stdout  # a core has no waits
    stacks = live[live.index("\n") :]
    assert "Kernel#sleep [c function]" in stacks
    copy.folder.rename(tmp_path / "here")
    for hint in (["--exe", tmp_path / "here/bin/ruby"], ["--force-version", "2.7.2"]):
        assert rbsample("snapshot", "--core", core, *hint).stdout.endswith(stacks)

    def failure(*arguments):
        done = rbsample("snapshot", "--core", *arguments)
        assert (done.returncode, done.stdout) == (1, "")
        return done.stderr

    assert "--force-version" in failure(core)
    assert "can't be read as Ruby 3.4.8" in failure(core, "--force-version", "3.4.8")
    assert "not a usable core file" in failure(__file__)
    os.truncate(core, 1 << 20)
    assert "truncated" in failure(core)
