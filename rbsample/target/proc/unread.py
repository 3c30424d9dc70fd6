"""Whether a socket of the target has input that it has not yet read. The kernel's sock_diag tells."""

import os
import re
import socket
import struct
import time
import weakref
from contextlib import suppress
from functools import cached_property

from rbsample.target.proc import procfs

# linux/inet_diag.h and linux/unix_diag.h. A request names one socket, so the kernel walks no table.
_NETLINK_SOCK_DIAG, _SOCK_DIAG_BY_FAMILY = 4, 20
_HEADER = struct.Struct("=IHH8x")
_INET_REQUEST = struct.Struct("!BB2xiHH16s16s4xq")
_UNIX_REQUEST = struct.Struct("=B3xiIIq")
_SHOW_QUEUES, _UNIX_QUEUES = 0x10, 4
_INET_QUEUE_AT, _UNIX_ATTRIBUTES_AT = 72, 32
_FAMILIES = {b"TCP": ("tcp", socket.AF_INET), b"TCPv6": ("tcp6", socket.AF_INET6)}

_ROW = re.compile(rb": (\w+):(\w+) (\w+):(\w+)(?: +\S+){6} +(\d+) ")
_MAX_SOCKETS = 16_384
_TABLE_SHARE = 0.01  # of our time, that may go into the table that gives a socket's addresses
_TABLE_BURST_SECONDS = 0.1


class Unread:
    """It never opens or duplicates a descriptor of the target."""

    def __init__(self, pid: int) -> None:
        self._folder = f"/proc/{pid}"
        # A socket of ours sees only our own network namespace.
        self.is_in_reach = procfs.read_link(f"{self._folder}/ns/net") == procfs.read_link("/proc/self/ns/net")
        self._requests: dict[str, bytes] = {}  # by "socket:[inode]"
        self._paid_until = 0.0

    def request_for(self, descriptor: int) -> bytes | None:
        """Empty for anything but a TCP or Unix socket. None if there is no time to find out now."""
        path = f"{self._folder}/fd/{descriptor}"
        link = procfs.read_link(path) if self.is_in_reach else ""
        if link.startswith("socket:") and link not in self._requests:
            if len(self._requests) >= _MAX_SOCKETS:
                self._requests.clear()
            with suppress(OSError):
                protocol = os.getxattr(path, "system.sockprotoname").rstrip(b"\0")
                if protocol.startswith(b"UNIX"):
                    inode = int(link[len("socket:[") : -1])
                    self._requests[link] = _UNIX_REQUEST.pack(socket.AF_UNIX, -1, inode, _SHOW_QUEUES, -1)
                elif protocol in _FAMILIES and not self._read_table(*_FAMILIES[protocol]):
                    return None
        return self._requests.get(link, b"")

    def has_input(self, request: bytes) -> bool:
        with suppress(OSError, struct.error):
            self._kernel.send(_HEADER.pack(_HEADER.size + len(request), _SOCK_DIAG_BY_FAMILY, 1) + request)
            return _unread_bytes(self._kernel.recv(4096), request[0]) > 0
        return False

    @cached_property
    def _kernel(self) -> socket.socket:
        kernel = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW | socket.SOCK_NONBLOCK, _NETLINK_SOCK_DIAG)
        weakref.finalize(self, kernel.close)
        return kernel

    def _read_table(self, name: str, family: int) -> bool:
        began = time.monotonic()
        if began < self._paid_until - _TABLE_BURST_SECONDS / _TABLE_SHARE:
            return False
        for ours, port, theirs, their_port, inode in _ROW.findall(procfs.read(f"{self._folder}/net/{name}")):
            if (link := f"socket:[{int(inode)}]") not in self._requests:
                ends = int(port, 16), int(their_port, 16), _address(ours), _address(theirs)
                self._requests[link] = _INET_REQUEST.pack(family, socket.IPPROTO_TCP, -1, *ends, -1)
        self._paid_until = max(self._paid_until, began) + (time.monotonic() - began) / _TABLE_SHARE
        return True


def _unread_bytes(reply: bytes, family: int) -> int:
    if _HEADER.unpack_from(reply)[1] != _SOCK_DIAG_BY_FAMILY:
        return 0
    at = _INET_QUEUE_AT
    if family == socket.AF_UNIX:
        if struct.unpack_from("=H", reply, _UNIX_ATTRIBUTES_AT + 2)[0] != _UNIX_QUEUES:
            return 0
        at = _UNIX_ATTRIBUTES_AT + 4
    return int.from_bytes(reply[at : at + 4], "little")


def _address(text: bytes) -> bytes:
    """The kernel prints it as 32-bit words in the machine's order."""
    return b"".join(bytes.fromhex(text[at : at + 8].decode())[::-1] for at in range(0, len(text), 8))
