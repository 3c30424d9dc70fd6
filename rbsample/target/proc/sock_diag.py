"""Asks the kernel about sockets, as `ss` does. It answers only for our own network namespace.

The structs are those of linux/netlink.h, linux/inet_diag.h and linux/unix_diag.h. Raises OSError.
"""

import socket
import struct
import weakref
from collections.abc import Iterator
from typing import NamedTuple

from rbsample.target.proc import procfs

UNIX_NAME, UNIX_PEER, UNIX_QUEUES = 0, 2, 4  # attributes

_NETLINK_SOCK_DIAG, _SOCK_DIAG_BY_FAMILY = 4, 20
_ONE, _ALL = 0x1, 0x301
_HEADER = struct.Struct("=IHH8x")
_TCP_REQUEST = struct.Struct("=BB2xi48s")
_TCP_REPLY = struct.Struct("=xB2x48s4xI8xI")
_NOT_TIME_WAIT = ~(1 << 6)
_UNIX_REQUEST = struct.Struct("=B3xiIIq")
_UNIX_REPLY_SIZE = 16
_SHOW_NAME_PEER_AND_QUEUES = 0x15


class TcpSocket(NamedTuple):
    state: int
    id: bytes  # its two ports, its two addresses of 16 bytes each, and more
    unread: int  # bytes
    inode: int


def is_in_reach(pid: int) -> bool:
    return procfs.read_link(f"/proc/{pid}/ns/net") == procfs.read_link("/proc/self/ns/net")


class SockDiag:
    """Its socket takes longer to open than a question to answer, and is closed with it."""

    def __init__(self) -> None:
        self._kernel = socket.socket(
            socket.AF_NETLINK, socket.SOCK_RAW | socket.SOCK_NONBLOCK, _NETLINK_SOCK_DIAG
        )
        weakref.finalize(self, self._kernel.close)

    def tcp_sockets(self, family: int, only: bytes = b"") -> list[TcpSocket]:
        """All but the closed ones, which on a busy host are most. Given an id, the kernel walks no table."""
        request = _TCP_REQUEST.pack(family, socket.IPPROTO_TCP, _NOT_TIME_WAIT, only)
        return [
            TcpSocket._make(_TCP_REPLY.unpack_from(it)) for it in self._ask(request, _ONE if only else _ALL)
        ]

    def unix_attributes(self, inode: int) -> dict[int, bytes]:
        found, request = {}, _UNIX_REQUEST.pack(socket.AF_UNIX, -1, inode, _SHOW_NAME_PEER_AND_QUEUES, -1)
        for reply in self._ask(request, _ONE):
            at = _UNIX_REPLY_SIZE
            while at < len(reply):
                size, kind = struct.unpack_from("=HH", reply, at)
                found[kind] = reply[at + 4 : at + size]
                at += max(size + 3 & ~3, 4)
        return found

    def _ask(self, request: bytes, extent: int) -> Iterator[bytes]:
        """A listing ends in a message of another kind, which is also what an error is."""
        self._kernel.send(_HEADER.pack(_HEADER.size + len(request), _SOCK_DIAG_BY_FAMILY, extent) + request)
        while data := self._kernel.recv(1 << 15):
            at = 0
            while at < len(data):
                size, kind, _ = _HEADER.unpack_from(data, at)
                if kind != _SOCK_DIAG_BY_FAMILY:
                    return
                yield data[at + _HEADER.size : at + size]
                at += size + 3 & ~3
            if extent == _ONE:
                return
