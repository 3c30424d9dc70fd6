"""What output files are called: the default, and the series that --rotate makes and --keep prunes."""

import os
import re
import stat
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from itertools import count
from pathlib import Path

from rbsample.errors import UsageError
from rbsample.output.files import is_stream, make_folder, real_path, unlink_if_same
from rbsample.output.locks import locked

_TIME = "%Y%m%d-%H%M%S"
_FIELD = re.compile("%(.?)", re.DOTALL)
_SHORTHANDS = {"F": "%Y-%m-%d", "T": "%H:%M:%S"}
_FIELD_VALUES = {
    "Y": "20[0-9][0-9]",
    "m": "0[1-9]|1[0-2]",
    "d": "0[1-9]|[12][0-9]|3[01]",
    "H": "[01][0-9]|2[0-3]",
    "M": "[0-5][0-9]",
    "S": "[0-5][0-9]",
    "s": "[1-3][0-9]{9}",
}
_NUMBER = "(_([2-9]|[1-9][0-9]+))?"  # added to a name that was taken
_EXTENSION = re.compile(r"(?<=[^/])(\.[A-Za-z][\w-]*){1,2}\Z")


def default_pattern() -> str:
    """A name without an extension, which no other run shares."""
    return f"rbsample-{_TIME}-{os.urandom(4).hex()}"


def as_pattern(literal: Path) -> str:
    return str(literal).replace("%", "%%")


class Single:
    """The one name of a recording that does not rotate."""

    def __init__(self, name: str) -> None:
        self._name = name

    def lock(self) -> AbstractContextManager[None]:
        if is_stream(self._name):
            return nullcontext()
        return locked(*os.path.split(real_path(self._name)), shown_as=self._name)

    def name(self, _unix_seconds: float) -> str:
        return self._name

    reserve = name

    def make_folders(self, _name: str) -> None:
        pass

    def release(self, _name: str) -> None:
        pass


class Series:
    """Files named by the local time. Beyond `keep`, the oldest that the pattern names are deleted."""

    def __init__(self, pattern: str, keep: int | None = None) -> None:
        fields = set(_FIELD.findall(pattern)) - {"%"}
        if unknown := fields - _FIELD_VALUES.keys() - _SHORTHANDS.keys():
            known = " ".join(f"%{field}" for field in (*_FIELD_VALUES, *_SHORTHANDS, "%"))
            raise UsageError(f"%{min(unknown)} in {pattern} is not a time field", f"The fields are {known}.")
        self._shown_as = pattern
        pattern = _FIELD.sub(lambda field: _SHORTHANDS.get(field[1], field[0]), pattern)
        self._extension = found[0] if (found := _EXTENSION.search(pattern)) else ""
        parts = Path(pattern.removesuffix(self._extension) + ("" if fields else f"-{_TIME}")).parts
        first_timed = next(at for at, part in enumerate(parts) if set(_FIELD.findall(part)) - {"%"})
        self._folder = Path(*(part.replace("%%", "%") for part in parts[:first_timed]))
        self._parts = parts[first_timed:]  # of the path within that folder
        if ".." in self._parts:
            raise UsageError(f"{self._shown_as} has .. after a time field", "Name the folder directly.")
        self._keep = keep
        self._changing = threading.Lock()  # names are reserved and released by different threads
        self._reserved: set[str] = set()
        self._kept = dict(sorted(self._existing() if keep else (), key=lambda found: found[1].st_mtime))

    def lock(self) -> AbstractContextManager[None]:
        return locked(str(self._folder), "/".join(self._parts) + self._extension, self._shown_as)

    def name(self, unix_seconds: float) -> str:
        """The name for that moment, with a number added if it is taken."""
        moment = time.localtime(unix_seconds)
        stem = self._folder / _FIELD.sub(lambda field: time.strftime(field[0], moment), "/".join(self._parts))
        names = (f"{stem}{f'_{n}' if n > 1 else ''}{self._extension}" for n in count(1))
        return next(name for name in names if name not in self._reserved and not os.path.lexists(name))

    def reserve(self, unix_seconds: float) -> str:
        with self._changing:
            name = self.name(unix_seconds)
            self._reserved.add(name)
        return name

    def make_folders(self, name: str) -> None:
        """Only a pattern with a time field in its folder asks for that."""
        if len(self._parts) > 1:
            make_folder(Path(name).parent)

    def release(self, name: str) -> None:
        """The file is finished, or given up."""
        with self._changing:
            self._reserved.discard(name)
            if self._keep:
                self._kept.pop(name, None)  # an earlier file of that name, which someone else deleted
                with suppress(OSError):
                    self._kept[name] = os.lstat(name)
                while len(self._kept) > self._keep:
                    oldest = next(iter(self._kept))
                    if unlink_if_same(oldest, self._kept.pop(oldest)):
                        self._remove_emptied_folders(Path(oldest))

    def _remove_emptied_folders(self, deleted: Path) -> None:
        with suppress(OSError):
            for folder in deleted.parents[: len(self._parts) - 1]:
                if not any(Path(name).is_relative_to(folder) for name in self._reserved):
                    folder.rmdir()

    def _existing(self) -> Iterator[tuple[str, os.stat_result]]:
        """The files that earlier runs left."""
        whole = re.compile(_expression("/".join(self._parts)) + _NUMBER + re.escape(self._extension))
        folders = [re.compile(_expression(part)) for part in self._parts[:-1]]
        for path in _entries_below(self._folder, folders):
            with suppress(OSError):
                if whole.fullmatch(str(path.relative_to(self._folder))):
                    status = path.lstat()
                    if stat.S_ISREG(status.st_mode):
                        yield str(path), status


def _expression(pattern: str) -> str:
    """A regular expression for exactly the names that `pattern` can give."""
    expression, seen = "", set()
    for at, piece in enumerate(_FIELD.split(pattern)):  # text and fields by turns
        if at % 2 == 0 or piece == "%":
            expression += re.escape(piece)
        else:
            expression += f"(?P={piece})" if piece in seen else f"(?P<{piece}>{_FIELD_VALUES[piece]})"
            seen.add(piece)
    return expression


def _entries_below(folder: Path, subfolders: Sequence[re.Pattern[str]]) -> Iterator[Path]:
    """Follows no link: rbsample makes none, and one could lead --keep to any folder."""
    with suppress(OSError):
        for path in folder.iterdir():
            if not subfolders:
                yield path
            elif subfolders[0].fullmatch(path.name) and not path.is_symlink():
                yield from _entries_below(path, subfolders[1:])
