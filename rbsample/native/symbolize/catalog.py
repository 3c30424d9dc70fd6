"""What is known of each binary, whichever processes have loaded it."""

from typing import BinaryIO

from rbsample.native.symbolize.symbols import Symbols
from rbsample.profile.frames import NativeCode
from rbsample.profile.text import escape_control_chars
from rbsample.target.elf.binary import Binary
from rbsample.target.elf.file import try_elf_file

_MAX_BINARIES = 256

BinaryKey = tuple[str, str]  # path, build id


def key_of(code: NativeCode) -> BinaryKey:
    return code.binary, code.build_id


class Catalog:
    def __init__(self) -> None:
        self._symbols: dict[object, Symbols] = {}
        self._dwarf_files: dict[BinaryKey, BinaryIO | None] = {}
        self._identities: dict[BinaryKey, object] = {}

    def symbols(self, binary: Binary) -> Symbols:
        """Also opens its DWARF, which may be out of reach by the time it is needed."""
        head = binary.mappings[0]
        identity = head.device, head.inode, binary.path, binary.build_id
        if identity in self._symbols:
            return self._symbols[identity]
        symbols = Symbols(binary.symbol_table())
        if len(self._symbols) < _MAX_BINARIES:
            self._symbols[identity] = symbols
            key = escape_control_chars(binary.path), binary.build_id
            if self._identities.setdefault(key, identity) is identity:
                self._dwarf_files[key] = _open_dwarf(binary)
            elif not binary.build_id:  # two files by one name: no lines are better than the other's
                self._close(key)
        return symbols

    def dwarf_file(self, key: BinaryKey) -> BinaryIO | None:
        return self._dwarf_files.get(key)

    def close(self) -> None:
        for key in list(self._dwarf_files):
            self._close(key)

    def _close(self, key: BinaryKey) -> None:
        if file := self._dwarf_files.pop(key, None):
            file.close()


def _open_dwarf(binary: Binary) -> BinaryIO | None:
    file = binary.open_debug_elf()
    if file is None:
        return None
    parsed = try_elf_file(file)
    if parsed and parsed.has_dwarf:
        return file
    file.close()
    return None
