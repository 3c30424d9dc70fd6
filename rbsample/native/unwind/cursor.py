"""Reads the numbers that unwind tables are made of."""


class BadUnwindTable(Exception):
    """An unwind table is damaged, or asks for something that is not known."""


_FIXED_SIZES = {0: 8, 2: 2, 3: 4, 4: 8, 10: 2, 11: 4, 12: 8}
_ULEB, _SLEB, _SIGNED = 1, 9, 8
_PC_RELATIVE = 0x10


class Cursor:
    def __init__(self, data: bytes, address: int = 0) -> None:
        """`address` is where `data` lies in the target."""
        self._data = data
        self._address = address
        self._at = 0

    def __bool__(self) -> bool:
        return self._at < len(self._data)

    def take(self, size: int) -> bytes:
        taken = self._data[self._at : self._at + size]
        if len(taken) != size:
            raise BadUnwindTable("an entry ends too early")
        self._at += size
        return taken

    def rest(self) -> bytes:
        return self.take(len(self._data) - self._at)

    def block(self) -> "Cursor":
        """Bytes that follow their length."""
        size = self.uleb()
        return Cursor(self.take(size), self._address + self._at - size)

    def string(self) -> bytes:
        return bytes(iter(self.byte, 0))

    def byte(self) -> int:
        self._at += 1
        try:
            return self._data[self._at - 1]
        except IndexError:
            raise BadUnwindTable("an entry ends too early") from None

    def integer(self, size: int, signed: bool = False) -> int:
        return int.from_bytes(self.take(size), "little", signed=signed)

    def uleb(self) -> int:
        if self._at < len(self._data) and self._data[self._at] < 0x80:
            return self.byte()
        return self._leb()[0]

    def sleb(self) -> int:
        value, bits = self._leb()
        return value - (1 << bits) if value >> (bits - 1) else value

    def number(self, encoding: int) -> int:
        """A value in the format that a DW_EH_PE encoding names."""
        form = encoding & 0x0F
        if form in _FIXED_SIZES:
            return self.integer(_FIXED_SIZES[form], signed=bool(form & _SIGNED))
        if form in (_ULEB, _SLEB):
            return self.uleb() if form == _ULEB else self.sleb()
        raise BadUnwindTable(f"pointer encoding {encoding:#x}")

    def pointer(self, encoding: int) -> int:
        if encoding & 0xF0 not in (0, _PC_RELATIVE):
            raise BadUnwindTable(f"pointer encoding {encoding:#x}")
        base = self._address + self._at if encoding & _PC_RELATIVE else 0
        return base + self.number(encoding)

    def _leb(self) -> tuple[int, int]:
        value = 0
        for shift in range(0, 70, 7):
            byte = self.byte()
            value |= (byte & 0x7F) << shift
            if byte < 0x80:
                return value, shift + 7
        raise BadUnwindTable("a number does not end")
