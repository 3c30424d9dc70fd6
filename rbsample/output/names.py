"""What output files are called: the defaults, and the series that --rotate makes and --keep prunes."""

import glob
import os
import pwd
import re
import tempfile
import time
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from itertools import count
from pathlib import Path

from rbsample.errors import OutputError, UsageError
from rbsample.output.files import check_writable, make_folder
from rbsample.sudo import calling_user

RAW_EXTENSION = ".raw"

_TIME = "%Y%m%d-%H%M%S"
_FIELD = re.compile("%(.?)")
_FIELD_SHAPES = {
    **dict.fromkeys("mdHMS", r"\d\d"),
    "Y": r"\d{4}",
    "F": r"\d{4}-\d\d-\d\d",
    "T": r"\d\d:\d\d:\d\d",
    "s": r"\d{10}",
    "%": "%",
}
_EXTENSION = re.compile(r"(?<=[^/])(\.[A-Za-z][\w-]*){1,2}$")


def default_pattern() -> str:
    """A name without an extension, which no other run shares."""
    return f"rbsample-{_TIME}-{os.urandom(2).hex()}"


def writable_folder(preferred: Iterable[Path] = ()) -> Path:
    """The first of `preferred`, the user's cache and the temporary folder that can be written to."""
    for folder in (*preferred, *_cache_folder()):
        with suppress(OutputError):
            make_folder(folder)
            check_writable(folder / "rbsample.tmp")
            return folder
    try:
        return Path(tempfile.gettempdir())
    except FileNotFoundError:
        advice = "Name the files with --file and --raw-file, or set TMPDIR."
        raise OutputError("found no folder that can be written to", advice) from None


def _cache_folder() -> list[Path]:
    home = os.path.expanduser("~")
    if user := calling_user():
        with suppress(KeyError):
            home = pwd.getpwuid(user.uid).pw_dir
    if os.path.isabs(cache := os.environ.get("XDG_CACHE_HOME", "")):
        return [Path(cache, "rbsample")]
    return [Path(home, ".cache", "rbsample")] if os.path.isdir(home) else []


def as_pattern(literal: Path) -> str:
    return str(literal).replace("%", "%%")


class Single:
    """The one name of a recording that does not rotate."""

    def __init__(self, name: str) -> None:
        self._name = name

    def reserve(self, _unix_seconds: float) -> str:
        return self._name

    def release(self, _name: str) -> None:
        pass


class Series:
    """Files named by the local time. Beyond `keep`, the oldest that fit the pattern are deleted."""

    def __init__(self, pattern: str, keep: int | None = None) -> None:
        fields = set(_FIELD.findall(pattern))
        if unknown := fields - _FIELD_SHAPES.keys():
            known = " ".join(f"%{field}" for field in _FIELD_SHAPES)
            raise UsageError(f"%{min(unknown)} in {pattern} is not a time field", f"The fields are {known}.")
        self._extension = _extension(pattern)
        self._stem = pattern.removesuffix(self._extension) + ("" if fields - {"%"} else f"-{_TIME}")
        self._keep = keep
        self._reserved: set[str] = set()
        self._kept = deque(self._existing() if keep else ())

    def name(self, unix_seconds: float) -> str:
        """The name for that moment, with a number added if it is taken. Makes the folders that it needs."""
        stem = time.strftime(self._stem, time.localtime(unix_seconds))
        if "%" in os.path.dirname(self._stem):
            with suppress(OutputError):  # writing the file will say so
                make_folder(Path(stem).parent)
        names = (f"{stem}{f'_{n}' if n > 1 else ''}{self._extension}" for n in count(1))
        return next(name for name in names if name not in self._reserved and not os.path.lexists(name))

    def reserve(self, unix_seconds: float) -> str:
        name = self.name(unix_seconds)
        self._reserved.add(name)
        return name

    def release(self, name: str) -> None:
        """The file is finished, or given up."""
        self._reserved.discard(name)
        if self._keep and os.path.exists(name):
            self._kept.append(name)
            while len(self._kept) > self._keep:
                with suppress(OSError):
                    os.unlink(self._kept.popleft())

    def _existing(self) -> list[str]:
        """Those that earlier runs left, oldest first."""
        pieces = _FIELD.split(self._stem)  # text and fields by turns
        wildcard = "".join("*" if at % 2 else glob.escape(piece) for at, piece in enumerate(pieces))
        shape = "".join(
            _FIELD_SHAPES[piece] if at % 2 else re.escape(piece) for at, piece in enumerate(pieces)
        )
        fits = re.compile(rf"{shape}(_\d+)?{re.escape(self._extension)}").fullmatch
        found = glob.glob(re.sub(r"\*+", "*", f"{wildcard}*"))
        return sorted(filter(os.path.isfile, filter(fits, found)), key=os.path.getmtime)


def _extension(pattern: str) -> str:
    found = _EXTENSION.search(pattern)
    return found.group() if found else ""
