"""What the system call that a thread is blocked in is waiting for: a peer, a file, a pipe or a child."""

import os
import socket
import struct
import time
from array import array
from binascii import hexlify
from contextlib import suppress
from ipaddress import IPv6Address, ip_address

from rbsample.privacy.paths import Knows, folded
from rbsample.profile.operations import UNKNOWN_WAIT
from rbsample.profile.text import escape_control_chars
from rbsample.target.memory import BadMemory, Memory
from rbsample.target.proc import procfs, sock_diag

# The numbers of the system calls, by what their arguments name.
_NUMBERS = {
    "x86_64": {
        "descriptor": (0, 1, 17, 18, 19, 20, 40, 42, 43, 44, 45, 46, 47, 74, 75, 288),
        "lock": (72, 73),
        "poll": (7, 271),
        "select": (23, 270),
        "epoll": (232, 281, 441),
        "child": (61, 247),
    },
    "aarch64": {
        "descriptor": (63, 64, 65, 66, 67, 68, 71, 82, 83, 202, 203, 206, 207, 211, 212, 242),
        "lock": (25, 32),
        "poll": (73,),
        "select": (72,),
        "epoll": (22, 441),
        "child": (95, 260),
    },
}
_CALLS = {
    number: kind for kind, numbers in _NUMBERS.get(os.uname().machine, {}).items() for number in numbers
}

_POLL_ENTRY = struct.Struct("<i4x")
_MAX_SELECTED = 1 << 16
_MAX_DESCRIPTORS = 8  # of one call, that are looked at
_MAX_NAMED = 3
_MAX_SOCKETS = 4096
_TABLES = {b"TCP": "tcp", b"TCPv6": "tcp6", b"UDP": "udp", b"UDPv6": "udp6"}
_LISTENING, _CONNECTING = b"0A", b"02"
_TABLE_SHARE = 0.02  # of our time, that may go into the kernel's tables of sockets, which take ms to read
_TABLE_BURST_SECONDS = 0.2


class Waits:
    """Reads /proc and the arguments of the call. It never opens or duplicates a descriptor of the target."""

    def __init__(
        self, pid: int, memory: Memory, knows: Knows | None = None, is_sampling: bool = False
    ) -> None:
        """`knows` the words that may stay in a file's path. With None, paths and clients are shown whole.

        `is_sampling`: limit the time that is spent, and leave out what differs at every wait.
        """
        self._knows = knows
        self.was_vague = False  # the last answer lacks a peer for want of time, so ask again later
        self._is_in_reach = sock_diag.is_in_reach(pid)
        self._folder = f"/proc/{pid}"
        self._memory = memory
        self._is_sampling = is_sampling
        self._sockets: dict[str, str] = {}  # by "socket:[inode]"
        self._tables: dict[str, bytes] = {}
        self._paid_until = 0.0

    def of_thread(self, tid: int) -> str:
        """Such as `tcp 10.0.0.5:5432`. Empty if the thread is in no such call, as in a futex or a sleep."""
        self.was_vague = False
        path = f"{self._folder}/task/{tid}/syscall"
        fields = procfs.read(path).split()
        if not fields and procfs.is_forbidden(path):
            return UNKNOWN_WAIT
        kind = _CALLS.get(int(fields[0])) if len(fields) > 6 else None
        if kind is None:
            return ""
        first, *others = (int(field, 16) for field in fields[1:5])
        if kind == "child":
            return "child process"
        if kind == "epoll":
            return "epoll"
        if kind == "lock":
            return f"lock on {self.of_descriptor(first)}"
        try:
            descriptors = self._descriptors(kind, first, others)
        except BadMemory:
            return ""
        names = list(filter(None, dict.fromkeys(map(self.of_descriptor, descriptors[:_MAX_DESCRIPTORS]))))
        has_more = len(names) > _MAX_NAMED or len(descriptors) > _MAX_DESCRIPTORS
        return ", ".join(names[:_MAX_NAMED]) + " and others" * bool(names and has_more)

    def of_descriptor(self, descriptor: int) -> str:
        path = f"{self._folder}/fd/{descriptor}"
        link = procfs.read_link(path)
        if not link:
            return UNKNOWN_WAIT if procfs.is_forbidden(f"{self._folder}/fd") else ""
        if link.startswith("socket:"):
            return self._sockets.get(link) or self._socket(path, link)
        if link.startswith("pipe:"):
            return "pipe"
        if link.startswith("anon_inode:"):
            name = link.removeprefix("anon_inode:").strip("[]")
            return "" if name == "eventfd" else name  # Ruby adds its own, by which signals wake the thread
        return f"file {folded(link, self._knows) if self._knows else escape_control_chars(link)}"

    def local_port(self, descriptor: int) -> int | None:
        """Of a TCP socket: the port by which the server knows this client."""
        link = procfs.read_link(f"{self._folder}/fd/{descriptor}")
        inode = link[len("socket:[") : -1].encode()
        for table in ("tcp", "tcp6") if link.startswith("socket:") else ():
            if _row(self._tables.get(table, b""), inode) is None:
                self._tables[table] = self._read_table(table)
            if row := _row(self._tables[table], inode):
                return int(row[1][-4:], 16)
        return None

    def _descriptors(self, kind: str, first: int, others: list[int]) -> list[int]:
        if kind == "poll":
            data = self._memory.read(first, min(others[0], _MAX_DESCRIPTORS + 1) * _POLL_ENTRY.size)
            return [descriptor for (descriptor,) in _POLL_ENTRY.iter_unpack(data) if descriptor >= 0]
        if kind == "descriptor":
            return [first]
        count, bits = min(first, _MAX_SELECTED), 0
        for address in filter(None, others):
            bits |= int.from_bytes(self._memory.read(address, -(-count // 8)), "little") & (1 << count) - 1
        found: list[int] = []
        while bits and len(found) <= _MAX_DESCRIPTORS:
            found.append((bits & -bits).bit_length() - 1)
            bits &= bits - 1
        return found

    def _socket(self, path: str, link: str) -> str:
        inode = link[len("socket:[") : -1]
        try:
            protocol = os.getxattr(path, "system.sockprotoname").rstrip(b"\0")
        except OSError:
            protocol = b""
        if protocol.startswith(b"UNIX"):
            name = f"unix {self._unix_path(int(inode)) or 'socket'}"
        elif table := _TABLES.get(protocol):
            peer = self._peer(table, inode.encode())
            if not peer:
                return table[:3]
            name = f"{table[:3]} {peer}"
        else:
            return "socket"
        if len(self._sockets) >= _MAX_SOCKETS:
            self._sockets.clear()
        self._sockets[link] = name
        return name

    def _peer(self, table: str, inode: bytes) -> str:
        row = _row(self._tables.get(table, b""), inode)
        if row is None or (row[3] != _LISTENING and row[2].endswith(b":0000")):  # it may be connected by now
            began = time.monotonic()
            if self._is_sampling and began < self._paid_until - _TABLE_BURST_SECONDS / _TABLE_SHARE:
                self.was_vague = True
                return ""
            self._tables[table] = self._read_table(table)
            self._paid_until = max(self._paid_until, began) + (time.monotonic() - began) / _TABLE_SHARE
            row = _row(self._tables[table], inode)
        if row is None:
            return ""
        _, local, remote, state = row[:4]
        if state == _LISTENING or remote.endswith(b":0000"):
            return f"listening on {_endpoint(local)}"
        listener = b"%s %s:0000 %s" % (local[-5:], b"0" * (len(local) - 5), _LISTENING)
        if state != _CONNECTING and listener in self._tables[table]:
            host = _endpoint(remote).rpartition(":")[0]
            if self._knows and ip_address(host.strip("[]")).is_global:  # a user's, and not a proxy's
                return "client"
            if self._is_sampling:
                return f"client {host}"  # whose port is new each time
        return _endpoint(remote)

    def _read_table(self, table: str) -> bytes:
        """That of /proc takes many times as long, but serves any network namespace."""
        if self._is_in_reach and table.startswith("tcp"):
            family, size = (socket.AF_INET6, 16) if table == "tcp6" else (socket.AF_INET, 4)
            with suppress(OSError):
                if found := sock_diag.SockDiag().tcp_sockets(family):
                    return b"".join(_as_in_proc(it, size) for it in found)
        return procfs.read(f"{self._folder}/net/{table}")

    def _unix_path(self, inode: int) -> str:
        """Only sock_diag tells a client's peer, and only within our own network namespace."""
        if self._is_in_reach:
            with suppress(OSError):
                found = sock_diag.SockDiag().unix_attributes(inode)
                if sock_diag.UNIX_NAME not in found and sock_diag.UNIX_PEER in found:
                    found = sock_diag.SockDiag().unix_attributes(
                        int.from_bytes(found[sock_diag.UNIX_PEER], "little")
                    )
                name = found.get(sock_diag.UNIX_NAME, b"").rstrip(b"\0").replace(b"\0", b"@")
                return escape_control_chars(os.fsdecode(name))
        return ""


def _row(table: bytes, inode: bytes) -> list[bytes] | None:
    """Searched for, since a busy host's table has too many rows to parse."""
    at = -1
    while (at := table.find(b" %s " % inode, at + 1)) >= 0:
        row = table[table.rfind(b"\n", 0, at) + 1 : table.find(b"\n", at)].split()
        if row[9:10] == [inode]:
            return row
    return None


def _as_in_proc(found: sock_diag.TcpSocket, address_size: int) -> bytes:
    ends = []
    for port_at, at in ((0, 4), (2, 20)):
        words = array("I", found.id[at : at + address_size])
        ends.append(
            b"%08X" * len(words) % tuple(words) + b":" + hexlify(found.id[port_at : port_at + 2]).upper()
        )
    return b"0: %s %s %02X - - - - - %d \n" % (ends[0], ends[1], found.state, found.inode)


def _endpoint(text: bytes) -> str:
    """The kernel prints an address as 32-bit words in the machine's order."""
    words, port = text.decode().split(":")
    address = ip_address(b"".join(bytes.fromhex(words[at : at + 8])[::-1] for at in range(0, len(words), 8)))
    host = (address.ipv4_mapped or f"[{address}]") if isinstance(address, IPv6Address) else address
    return f"{host}:{int(port, 16)}"
