import mmap
import os

import pytest

from rbsample.target.proc.maps import Mapping, parse_maps
from rbsample.target.process import LiveProcess


def test_fields():
    text = b"7f00-8f00 r-xp 0001f000 103:02 77      /a b/c.so\n9000-a000 rw-p 00000000 00:00 0 \n"
    assert parse_maps(text) == [
        Mapping(0x7F00, 0x8F00, "r-xp", 0x1F000, os.makedev(0x103, 2), 77, "/a b/c.so", False),
        Mapping(0x9000, 0xA000, "rw-p", 0, 0, 0, "", False),
    ]


@pytest.mark.parametrize("deleted", [False, True])
@pytest.mark.parametrize("name", [b"two  words ", b"line\nbreak", b"cr\rtab\t", b"\x93\xfa\x96{"])
def test_names_as_the_kernel_writes_them(tmp_path, name, deleted):
    path = tmp_path / os.fsdecode(name)
    path.write_bytes(b"x")
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 1, prot=mmap.PROT_READ):
        if deleted:
            path.unlink()
        with LiveProcess(os.getpid()) as process:
            found = [(m.path, m.deleted) for m in process.mappings() if m.path.startswith(str(tmp_path))]
    assert found == [(str(path), deleted)]
