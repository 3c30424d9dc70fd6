"""Whether a socket of the target has input that it has not yet read."""

import os
import socket
import time
from contextlib import suppress
from functools import cached_property

from rbsample.target.proc import procfs, sock_diag

_FAMILIES = {b"TCP": socket.AF_INET, b"TCPv6": socket.AF_INET6}
_LISTING_SHARE = 0.01  # of our time, that may go into listing sockets, which is how their ids are found
_LISTING_BURST_SECONDS = 0.02


class Unread:
    """It never opens or duplicates a descriptor of the target."""

    def __init__(self, pid: int) -> None:
        self.is_in_reach = sock_diag.is_in_reach(pid)
        self._pid = pid
        self._ids: dict[int, dict[int, bytes]] = {}  # by family and inode
        self._paid_until = 0.0

    def has_input(self, descriptor: int) -> bool:
        """False for anything but a TCP or Unix socket, and if there is no time to find out."""
        path = f"/proc/{self._pid}/fd/{descriptor}"
        link = procfs.read_link(path) if self.is_in_reach else ""
        if link.startswith("socket:"):
            inode = int(link[len("socket:[") : -1])
            with suppress(OSError):
                family = next((it for it, ids in self._ids.items() if inode in ids), 0)
                protocol = b"" if family else os.getxattr(path, "system.sockprotoname").rstrip(b"\0")
                if protocol.startswith(b"UNIX"):
                    return any(self._kernel.unix_attributes(inode).get(sock_diag.UNIX_QUEUES, b"")[:4])
                if family := family or _FAMILIES.get(protocol, 0):
                    return any(it.unread for it in self._sockets(family, inode) if it.inode == inode)
        return False

    @cached_property
    def _kernel(self) -> sock_diag.SockDiag:
        return sock_diag.SockDiag()

    def _sockets(self, family: int, inode: int) -> list[sock_diag.TcpSocket]:
        if known := self._ids.get(family, {}).get(inode):
            return self._kernel.tcp_sockets(family, known)
        now, began = time.monotonic(), time.thread_time()
        if now < self._paid_until - _LISTING_BURST_SECONDS / _LISTING_SHARE:
            return []
        found = self._kernel.tcp_sockets(family)
        self._ids[family] = {it.inode: it.id for it in found}
        self._paid_until = max(self._paid_until, now) + (time.thread_time() - began) / _LISTING_SHARE
        return found
