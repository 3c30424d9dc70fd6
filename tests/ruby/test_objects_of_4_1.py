"""What only Ruby 4.1 has, which can't be installed, laid out in this process."""

import ctypes
import mmap
import os
import struct

import pytest

from rbsample.ruby.objects.basic import Objects, read_slot
from rbsample.ruby.objects.tables import Tables
from rbsample.target.memory import BadMemory
from rbsample.target.process import LiveProcess
from rubystructs.catalog import nearest_layout

HEAP_PAGE = 1 << 16


@pytest.fixture
def memory():
    with LiveProcess(os.getpid()) as process:
        yield process.memory


def test_a_small_object_that_ends_the_last_page(memory):
    pages = mmap.mmap(-1, 3 * HEAP_PAGE)
    pages.write(b"\7" * len(pages))
    end = (ctypes.addressof(ctypes.c_char.from_buffer(pages)) & -HEAP_PAGE) + 2 * HEAP_PAGE
    assert ctypes.CDLL(None).mprotect(ctypes.c_size_t(end), ctypes.c_size_t(mmap.PAGESIZE), 0) == 0
    assert read_slot(memory, end - 32) == b"\7" * 32 + bytes(8)
    assert read_slot(memory, end - 40) == b"\7" * 40


def test_an_id_table_in_another_format_is_unreadable_and_not_misread(memory):
    def pairs(items):
        buffer = ctypes.create_string_buffer(items)
        table = ctypes.create_string_buffer(struct.pack("<iii4xQ", 8, 2, 2, ctypes.addressof(buffer)))
        return Tables(Objects(memory, nearest_layout((4, 1)), str)).id_pairs(ctypes.addressof(table))

    serials, values = [0, 0, 0, 0, 900, 901, 0, 0], [0, 0, 0, 0, 0x7F00_0000_1000, 0x7F00_0000_2000, 0, 0]
    assert pairs(struct.pack("<8Q8I", *values, *serials)) == [(900, values[4]), (901, values[5])]
    with pytest.raises(BadMemory):
        pairs(b"".join(struct.pack("<I4xQ", *pair) for pair in zip(serials, values, strict=True)))
