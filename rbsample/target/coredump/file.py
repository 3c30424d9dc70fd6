"""A core file, from the kernel or from gcore, perhaps taken on another machine."""

import os
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from typing import BinaryIO

from rbsample.errors import AttachError
from rbsample.profile.text import escape_control_chars
from rbsample.target.base import Target
from rbsample.target.coredump.memory import CoreMemory, read_at
from rbsample.target.coredump.notes import CoreContents, TruncatedCore, parse_core
from rbsample.target.elf import records as elf
from rbsample.target.elf.binary import Binary, find_binaries
from rbsample.target.elf.file import MAX_FILE_SIZE, try_elf_file
from rbsample.target.elf.image import Image
from rbsample.target.elf.records import ElfError
from rbsample.target.files import FoundFile, TargetFiles, open_regular
from rbsample.target.proc.maps import Mapping

_MAX_CORE_SIZE = 1 << 50
_MAX_COMPARED_SIZE = 1 << 20


class CoreFile(Target):
    """`exe` is a copy of the program or of one of its libraries. The others are also looked for beside it."""

    def __init__(self, path: str | os.PathLike[str], exe: str | os.PathLike[str] | None = None) -> None:
        self.path = os.fspath(path)
        self._exe = None if exe is None else os.path.realpath(exe)
        self._files = TargetFiles("/", os.geteuid(), os.getegid(), os.getgroups())
        self._backing: dict[int, BinaryIO | None] = {}
        self._binaries: list[Binary] = []
        self._starts: list[int] = []
        with ExitStack() as opened:
            file = opened.enter_context(_open(self.path))
            self._contents = contents = _parse(file, self.path)
            self.pid = contents.pid
            self.memory = CoreMemory(file, contents.loads, self._read_omitted)
            self._dumped = CoreMemory(file, contents.loads)
            heads = [mapping for mapping in contents.mappings if mapping.offset == 0]
            self._binaries = list(
                find_binaries(self.memory, contents.mappings, heads, contents.program_headers, self)
            )
            self._starts = [binary.image.start for binary in self._binaries]
            if exe is not None:
                self._require_match(os.fspath(exe))
            self._opened = opened.pop_all()

    @property
    def machine(self) -> str:
        return self._contents.header.machine

    @property
    def word_size(self) -> int:
        return self._contents.header.word_size

    @property
    def executable_path(self) -> str:
        return next((binary.mappings[0].path for binary in self._binaries if binary.is_executable), "")

    def mappings(self) -> list[Mapping]:
        return list(self._contents.mappings)

    def binaries(self) -> list[Binary]:
        return list(self._binaries)

    @property
    def files(self) -> TargetFiles:
        return self._files

    def command_line(self) -> list[str]:
        """Only its first 80 bytes are in a core."""
        return self._contents.command_line

    def host_tid(self, tid: int) -> int | None:
        return tid if tid in self._contents.thread_ids else None

    def close(self) -> None:
        self._opened.close()
        self._files.close()

    def open_mapped(self, binary: Binary) -> FoundFile | None:
        for path in self._candidate_paths(binary):
            if file := self._files.open(path, MAX_FILE_SIZE):
                if likeness := self._compare(binary, file):
                    return FoundFile(file, f"{path}, which has {likeness}")
                file.close()
        return None

    def debug_roots(self) -> Sequence[TargetFiles]:
        return (self._files,)

    def _candidate_paths(self, binary: Binary) -> Iterator[str]:
        recorded = binary.mappings[0].path
        if self._exe:
            yield self._exe
            if name := os.path.basename(recorded) or self._dumped_soname(binary):
                for folder in (".", "../lib", "../bin"):
                    yield os.path.normpath(os.path.join(os.path.dirname(self._exe), folder, name))
        yield recorded

    def _dumped_soname(self, binary: Binary) -> str:
        image = Image.at(self._dumped, binary.image.start)
        return image.soname if image else ""

    def _compare(self, binary: Binary, file: BinaryIO) -> str:
        """What shows that `file` is the one that was mapped, or "". It goes by dumped bytes alone."""
        image, parsed = Image.at(self._dumped, binary.image.start), try_elf_file(file)
        if image is None or parsed is None or parsed.segments != image.segments:
            return ""
        if image.build_id:
            return "the same build id" if parsed.build_id == image.build_id else ""
        # Cores hold at least the first page of each binary. Stripping changes only the header in it.
        size = min(image.loads[0].file_size, _MAX_COMPARED_SIZE) - elf.HEADER_SIZE
        dumped = self._dumped.read_some(image.start + elf.HEADER_SIZE, max(size, 0))
        is_same = dumped and parsed.read(elf.HEADER_SIZE, len(dumped)) == dumped
        return "the same segments and first pages" if is_same else ""

    def _read_omitted(self, address: int, size: int) -> bytes:
        """Code and constants, which a core leaves out because they are in the binary."""
        index = bisect_right(self._starts, address) - 1
        if index < 0:
            return b""
        binary = self._binaries[index]
        for load in binary.image.loads:
            within = address - binary.bias - load.address
            if not load.flags & elf.PF_W and 0 <= within < load.file_size:
                if index not in self._backing:
                    opened = binary.open_elf()
                    self._backing[index] = opened and self._opened.enter_context(opened)
                file = self._backing[index]
                return (
                    read_at(file, load.offset + within, min(size, load.file_size - within)) if file else b""
                )
        return b""

    def _require_match(self, exe: str) -> None:
        with _open(exe) as file:
            if not any(self._compare(binary, file) for binary in self._binaries):
                raise AttachError(
                    f"{escape_control_chars(exe)} is not a program or library of the process "
                    f"in {escape_control_chars(self.path)}.",
                    "Give the very build that was running, or leave out --exe and give --force-version.",
                )


def _open(path: str) -> BinaryIO:
    if file := open_regular(path, _MAX_CORE_SIZE):
        return file
    try:
        os.stat(path)
        reason = "Permission denied" if os.path.isfile(path) else "it is not a regular file"
    except OSError as error:
        reason = str(error.strerror)
    raise AttachError(f"Can't read {escape_control_chars(path)}: {reason}.")


def _parse(file: BinaryIO, path: str) -> CoreContents:
    try:
        return parse_core(file)
    except TruncatedCore as error:
        raise AttachError(
            f"The core file {escape_control_chars(path)} is truncated: {error}.",
            "Copy it again, or take another with `ulimit -c unlimited` and enough free disk space.",
        ) from None
    except (ElfError, OSError) as error:
        raise AttachError(
            f"{escape_control_chars(path)} is not a usable core file: {error}.",
            "Take one with `gcore PID`, or export one with `coredumpctl dump -o FILE`.",
        ) from None
