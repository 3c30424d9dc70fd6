"""JSON written piece by piece, so that a long timeline is never in memory as text."""

import json
from collections.abc import Iterator
from itertools import islice
from typing import BinaryIO

_AT_ONCE = 4096


class Verbatim(str):
    """Text that is JSON already."""


def write_json(value: object, out: BinaryIO) -> None:
    """Write `value`. Where a dict holds an iterator, that is an array of numbers, of Verbatim or of dicts."""
    out.writelines(piece.encode() for piece in _pieces(value))
    out.write(b"\n")


def _pieces(value: object) -> Iterator[str]:
    if isinstance(value, dict):
        yield "{"
        for index, (key, item) in enumerate(value.items()):
            yield f"{',' if index else ''}{_dump(key)}:"
            yield from _pieces(item)
        yield "}"
    elif isinstance(value, Iterator):
        yield "["
        for index, item in enumerate(value):
            yield "," if index else ""
            if isinstance(item, dict):
                yield from _pieces(item)
            elif isinstance(item, Verbatim):
                yield item
            else:
                yield _dump([item, *islice(value, _AT_ONCE)])[1:-1]
        yield "]"
    else:
        yield _dump(value)


def _dump(value: object) -> str:
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False)
