"""A process's listening sockets, and how many connections wait in their queues. /proc shows both."""

import os
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import islice, takewhile
from typing import NamedTuple

from rbsample.target.proc import procfs

_MAX_DESCRIPTORS = 4096  # a server opens its listeners early, so they have low numbers
_MAX_ROWS = 100_000
_ROW_BYTES = 128  # less than a row, so that the kernel writes only the rows that are asked for
_TCP_LISTENING, _UNIX_LISTENING, _UNIX_UNACCEPTED = b"0A", b"00010000", b"02"


class Listener(NamedTuple):
    inode: int
    table: str  # in /proc/PID/net
    path: bytes = b""  # of a Unix socket


def listeners_of(pid: int) -> list[Listener]:
    """In the order of their inodes."""
    links: set[str] = set()
    with suppress(OSError):
        descriptors = sorted(map(int, os.listdir(f"/proc/{pid}/fd")))[:_MAX_DESCRIPTORS]
        links = {procfs.read_link(f"/proc/{pid}/fd/{each}") for each in descriptors}
    found = [Listener(int(row[9]), table) for table in ("tcp", "tcp6") for row in _tcp_listeners(pid, table)]
    found += [Listener(int(row[6]), "unix", row[7]) for row in _unix_rows(pid) if row[3] == _UNIX_LISTENING]
    return sorted(each for each in found if f"socket:[{each.inode}]" in links)


def backlog_of(pid: int, listeners: Collection[Listener]) -> int:
    """Connections that the kernel has completed, and that nobody has accepted yet."""
    waiting = 0
    for table in {each.table for each in listeners} - {"unix"}:
        inodes = {b"%d" % each.inode for each in listeners if each.table == table}
        rows = islice((row for row in _tcp_listeners(pid, table) if row[9] in inodes), len(inodes))
        waiting += sum(int(row[4].partition(b":")[2], 16) for row in rows)
    if paths := {each.path for each in listeners if each.table == "unix"}:
        waiting += sum(row[5] == _UNIX_UNACCEPTED and row[7] in paths for row in _unix_rows(pid))
    return waiting


def _tcp_listeners(pid: int, table: str) -> Iterator[list[bytes]]:
    """They come first. The rest of the table, which takes milliseconds to write, is not read."""
    with suppress(OSError), open(f"/proc/{pid}/net/{table}", "rb", _ROW_BYTES) as file:
        rows = map(bytes.split, islice(file, 1, _MAX_ROWS))
        yield from takewhile(lambda row: row[3] == _TCP_LISTENING, rows)


def _unix_rows(pid: int) -> Iterator[list[bytes]]:
    """Of the sockets that have a path, which may itself hold a line break."""
    with suppress(OSError), open(f"/proc/{pid}/net/unix", "rb") as file:
        rows = (line.split(None, 7) for line in islice(file, 1, _MAX_ROWS))
        yield from (row for row in rows if len(row) == 8 and row[6].isdigit())
