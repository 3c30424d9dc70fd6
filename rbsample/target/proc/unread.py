"""Whether a socket of the target has input that it has not yet read. The kernel's sock_diag tells."""

import os
import socket
import struct
import time
import weakref
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property

from rbsample.target.proc import procfs

# linux/netlink.h, linux/inet_diag.h and linux/unix_diag.h
_NETLINK_SOCK_DIAG, _SOCK_DIAG_BY_FAMILY = 4, 20
_ONE, _ALL = 0x1, 0x301
_HEADER = struct.Struct("=IHH8x")
_INET_REQUEST = struct.Struct("=BB2xi48s")  # which ends in the id of a socket: its addresses and ports
_INET_REPLY = struct.Struct("=4x48s4xI8xI")  # that id, the unread bytes and the inode
_UNIX_REQUEST = struct.Struct("=B3xiIIq")
_UNIX_REPLY = struct.Struct("=18xHI")  # the kind of the first attribute, and the unread bytes
_SHOW_QUEUES, _UNIX_QUEUES = 0x10, 4
_CONNECTED = 1 << 1 | 1 << 8  # the states ESTABLISHED and CLOSE_WAIT
_FAMILIES = {b"TCP": socket.AF_INET, b"TCPv6": socket.AF_INET6}

_MAX_SOCKETS = 16_384
_LISTING_SHARE = 0.01  # of our time, that may go into listing sockets, which is how their ids are found
_LISTING_BURST_SECONDS = 0.02


class Unread:
    """It never opens or duplicates a descriptor of the target."""

    def __init__(self, pid: int) -> None:
        self._folder = f"/proc/{pid}"
        # A socket of ours sees only our own network namespace.
        self.is_in_reach = procfs.read_link(f"{self._folder}/ns/net") == procfs.read_link("/proc/self/ns/net")
        self._requests: dict[str, bytes] = {}  # by "socket:[inode]"; each names one socket, and is quick
        self._paid_until = 0.0

    def has_input(self, descriptor: int) -> bool:
        """False for anything but a TCP or Unix socket, and if there is no time to find out."""
        with suppress(OSError, struct.error):
            request = self._request_for(f"{self._folder}/fd/{descriptor}") if self.is_in_reach else b""
            for reply in list(self._ask(request, _ONE)) if request else ():
                if request[0] != socket.AF_UNIX:
                    return bool(_INET_REPLY.unpack_from(reply)[1])
                kind, unread = _UNIX_REPLY.unpack_from(reply)
                return bool(kind == _UNIX_QUEUES and unread)
        return False

    def _request_for(self, path: str) -> bytes:
        link = procfs.read_link(path)
        if link.startswith("socket:") and link not in self._requests:
            if len(self._requests) >= _MAX_SOCKETS:
                self._requests.clear()
            protocol = os.getxattr(path, "system.sockprotoname").rstrip(b"\0")
            if protocol.startswith(b"UNIX"):
                inode = int(link[len("socket:[") : -1])
                self._requests[link] = _UNIX_REQUEST.pack(socket.AF_UNIX, -1, inode, _SHOW_QUEUES, -1)
            elif protocol in _FAMILIES:
                self._list(_FAMILIES[protocol])
        return self._requests.get(link, b"")

    def _list(self, family: int) -> None:
        now, began = time.monotonic(), time.thread_time()
        if now < self._paid_until - _LISTING_BURST_SECONDS / _LISTING_SHARE:
            return
        for reply in self._ask(_INET_REQUEST.pack(family, socket.IPPROTO_TCP, _CONNECTED, b""), _ALL):
            identity, _, inode = _INET_REPLY.unpack_from(reply)
            self._requests[f"socket:[{inode}]"] = _INET_REQUEST.pack(family, socket.IPPROTO_TCP, -1, identity)
        self._paid_until = max(self._paid_until, now) + (time.thread_time() - began) / _LISTING_SHARE

    def _ask(self, request: bytes, extent: int) -> Iterator[bytes]:
        """A listing ends in a message of another kind, which is also what an error is."""
        self._kernel.send(_HEADER.pack(_HEADER.size + len(request), _SOCK_DIAG_BY_FAMILY, extent) + request)
        while True:
            data, at = self._kernel.recv(1 << 15), 0
            while at < len(data):
                size, kind, _ = _HEADER.unpack_from(data, at)
                if kind != _SOCK_DIAG_BY_FAMILY:
                    return
                yield data[at + _HEADER.size : at + size]
                at += size + 3 & ~3
            if extent == _ONE:
                return

    @cached_property
    def _kernel(self) -> socket.socket:
        kernel = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW | socket.SOCK_NONBLOCK, _NETLINK_SOCK_DIAG)
        weakref.finalize(self, kernel.close)
        return kernel
