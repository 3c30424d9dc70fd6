"""Gives native frames their readable names, their lines, and the frames that are inlined into them."""

import json
import socket
from collections.abc import Callable

from rbsample.native.symbolize.catalog import BinaryKey, Catalog, key_of
from rbsample.native.symbolize.symbols import is_mangled
from rbsample.profile.frames import Frame, NativeCode
from rbsample.profile.text import escape_control_chars
from rbsample.workers import Worker

_TIMEOUT = 20.0  # seconds for one address
_MAX_ANSWER = 4 << 20
_MAX_CACHED = 100_000
_MAX_FAILURES = 3


class Symbolizer:
    """Starts its process when a frame first needs it. `tell` gets what the user should know."""

    def __init__(self, catalog: Catalog, tell: Callable[[str], None]) -> None:
        self._catalog = catalog
        self._tell = tell
        self._named: dict[Frame, list[Frame]] = {}
        self._child: _Child | None = None
        self._given_up: set[BinaryKey] = set()

    def expand(self, frame: Frame) -> list[Frame]:
        """The frames that stand for `frame`, outermost first."""
        if frame.code is None:
            return [frame]
        if frame not in self._named:
            if len(self._named) >= _MAX_CACHED:
                self._named.clear()
            self._named[frame] = self._name(frame, frame.code)
        return self._named[frame]

    def close(self) -> None:
        if self._child:
            self._child.close()
            self._child = None

    def _name(self, frame: Frame, code: NativeCode) -> list[Frame]:
        key = key_of(code)
        file = self._catalog.dwarf_file(key)
        if (
            not (file or is_mangled(frame.name))
            or key in self._given_up
            or len(self._given_up) >= _MAX_FAILURES
        ):
            return [frame]
        try:
            self._child = self._child or _Child()
            locations = self._child.ask(key, file.fileno() if file else None, frame.name, code.offset)
        except (OSError, ValueError) as error:
            self.close()
            self._given_up.add(key)
            self._tell(
                f"Frames in {code.binary} lack lines and demangled names: reading them failed ({error})."
            )
            return [frame]
        return [
            Frame(
                escape_control_chars(name),
                escape_control_chars(path),
                line,
                frame.kind,
                first,
                code._replace(inlined=depth > 0),
            )
            for depth, (name, path, line, first) in enumerate(locations)
        ]


class _Child:
    def __init__(self) -> None:
        self._worker = Worker("rbsample.native.symbolize.worker")
        self._connection = self._worker.connection
        self._connection.settimeout(_TIMEOUT)
        self._answers = self._connection.makefile("rb")
        self._numbers: dict[BinaryKey, int] = {}

    def ask(
        self, key: BinaryKey, descriptor: int | None, name: str, offset: int
    ) -> list[tuple[str, str, int, int]]:
        descriptors = [descriptor] if descriptor is not None and key not in self._numbers else []
        number = self._numbers.setdefault(key, len(self._numbers))
        request = json.dumps([number, name, offset]).encode() + b"\n"
        sent = socket.send_fds(self._connection, [request], descriptors)
        self._connection.sendall(request[sent:])
        answer = self._answers.readline(_MAX_ANSWER)
        if not answer:
            raise ConnectionError("the reader ended")
        return [tuple(each) for each in json.loads(answer)]

    def close(self) -> None:
        self._answers.close()
        self._worker.close()
