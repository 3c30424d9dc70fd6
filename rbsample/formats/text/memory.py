"""The operations and lines that made a process grow."""

import textwrap
from typing import BinaryIO

from rbsample.formats.registry import FormatOptions
from rbsample.formats.wording import percent, size
from rbsample.profile.analysis.memory_growth import Grower, MemoryGrowth, find_memory_growth
from rbsample.profile.model import Profile

_ROWS = 10
_WIDTH = 100


def write(profile: Profile, out: BinaryIO, options: FormatOptions) -> None:
    out.writelines(f"{line}\n".encode() for line in _lines(profile, options))


def _lines(profile: Profile, options: FormatOptions) -> list[str]:
    if len(profile.gc) < 2:
        return ["There are no readings of memory. rbsample takes them every second, from Ruby 2.7 on."]
    growth, limit = find_memory_growth(profile), options.rows or _ROWS
    text = (
        f"From one reading to the next, resident memory rose by {size(growth.resident_bytes)} in all, and "
        f"Ruby's count of malloc by {size(growth.malloc_bytes)}."
    )
    if not growth.is_telling:
        advice = "That is too little to charge to anything. `rbsample heap --watch` finds slow leaks."
        return textwrap.wrap(f"{text} {advice}", _WIDTH)
    text += " The shares are estimates."
    if options.filters:
        text += f" Every rise is shared between the samples that {options.filters} keeps."
    return [
        *textwrap.wrap(text, _WIDTH),
        *_table(growth, growth.operations[:limit] if profile.operations else [], "operation"),
        *_table(growth, growth.lines[:limit], "line"),
    ]


def _table(growth: MemoryGrowth, rows: list[Grower], title: str) -> list[str]:
    cells = [("resident", "share", "malloc", "share", title)]
    for name, resident, malloc in rows:
        shares = percent(resident, growth.resident_bytes), percent(malloc, growth.malloc_bytes)
        cells.append((size(resident), shares[0], size(malloc), shares[1], name))
    return ["", *("{:>9} {:>7} {:>10} {:>7}  {}".format(*row) for row in cells)] if rows else []
