"""The child process that reads DWARF and demangles.

That can take seconds, and its input is the target's. Here it holds no GIL that a tick needs, and what
crashes or hangs on a damaged file is not the profiler.
"""

import json
import resource
import socket
from contextlib import suppress

from rbsample.native.symbolize.demangle import demangle
from rbsample.native.symbolize.dwarf import Dwarf, SourceLocation

_MAX_MEMORY = 4 << 30
_MAX_LOCATIONS = 200


def serve(connection: socket.socket) -> None:
    """Answers each line of JSON with one, until the connection closes."""
    with suppress(ValueError):  # a lower limit holds already
        resource.setrlimit(resource.RLIMIT_AS, (_MAX_MEMORY, _MAX_MEMORY))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    binaries: dict[int, Dwarf | None] = {}
    with suppress(ConnectionError):
        while True:
            request, descriptors = _receive(connection)
            if not request:
                return
            number, symbol, offset = json.loads(request)
            if descriptors:
                binaries[number] = _load(descriptors[0])
            locations = _locations(binaries.get(number), symbol, offset)
            connection.sendall(json.dumps(locations).encode() + b"\n")


def _receive(connection: socket.socket) -> tuple[bytes, list[int]]:
    request, descriptors = b"", []
    while not request.endswith(b"\n"):
        data, more, _, _ = socket.recv_fds(connection, 1 << 16, 1)
        if not data:
            return b"", []
        request += data
        descriptors += more
    return request, descriptors


def _load(descriptor: int) -> Dwarf | None:
    with open(descriptor, "rb") as file, suppress(Exception):
        return Dwarf(file)
    return None


def _locations(dwarf: Dwarf | None, symbol: str, offset: int) -> list[SourceLocation]:
    locations = []
    with suppress(Exception):
        locations = dwarf.locations(offset)[:_MAX_LOCATIONS] if dwarf else []
    outermost, *inlined = locations or [SourceLocation("", "", 0, 0)]
    # The symbol is the name that callers know: `malloc`, where DWARF has `__GI___libc_malloc`.
    locations = [outermost._replace(function=symbol), *inlined]
    return [
        SourceLocation(demangle(name), path, _line(line), _line(first_line))
        for name, path, line, first_line in locations
    ]


def _line(value: object) -> int:
    return value if isinstance(value, int) and 0 <= value < 1 << 31 else 0
