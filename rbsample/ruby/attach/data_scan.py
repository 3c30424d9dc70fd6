"""The pointers in a binary's global variables, for finding those that have no symbol."""

from array import array
from bisect import bisect_right
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from rbsample.ruby.objects.basic import SLOT_SIZE, is_pointer
from rbsample.target.base import Target
from rbsample.target.memory import WORD, Span

_MAX_BYTES = 32 << 20  # a program that links Ruby statically adds its own variables
_CHUNK = 1 << 16


class Pointer(NamedTuple):
    variable: int  # the address of the global
    value: int
    pointee: "array[int]"  # the first words at `value`


class DataScan:
    def __init__(self, target: Target, spans: list[Span]) -> None:
        self._target = target
        self._spans = spans

    @cached_property
    def pointers(self) -> list[Pointer]:
        """Those that point to the heap."""
        heaps = [m for m in self._target.mappings() if m.permissions.startswith("rw")]
        starts = [mapping.start for mapping in heaps]
        found = [
            (variable, value)
            for variable, value in self._words()
            if (index := bisect_right(starts, value)) and value + SLOT_SIZE <= heaps[index - 1].end
        ]
        pointees = self._target.memory.read_each([(value, SLOT_SIZE) for _, value in found])
        return [
            Pointer(variable, value, array("Q", data))
            for (variable, value), data in zip(found, pointees, strict=True)
            if data
        ]

    def _words(self) -> Iterator[tuple[int, int]]:
        budget = _MAX_BYTES
        for start, size in self._spans:
            end = (start + min(size, budget)) // WORD * WORD
            budget -= min(size, budget)
            for at in range(-(-start // WORD) * WORD, end, _CHUNK):
                words = array("Q", self._target.memory.try_read(at, min(_CHUNK, end - at)) or b"")
                yield from (
                    (at + i * WORD, word) for i, word in enumerate(words) if word and is_pointer(word)
                )
