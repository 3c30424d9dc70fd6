"""What the collector's flags and counters say: whether it runs, and whether it may have freed an object."""

from typing import NamedTuple

from rbsample.profile.frames import Frame, Kind
from rbsample.target.memory import WORD, Span

# The flags in rb_objspace begin with two bits of mode.
MODE_MASK = 3
MARKING, SWEEPING = 1, 2
GC_LEAVES = tuple(  # by mode
    Frame(f"(garbage collection{mode})", kind=Kind.GC)
    for mode in ("", ": marking", ": sweeping", ": compacting")
)

COUNTERS = 10  # words among which are the counts of minor and major collections
STATE_SIZE = (COUNTERS + 2) * WORD
MAX_COUNT = 1 << 40


class GcBits(NamedTuple):
    """Masks of the flags. The defaults hold for every Ruby that has no heap layout."""

    during: int = 1 << 5
    compacting: int = 1 << 6
    minor: int = 0  # not known


class GcProbe(NamedTuple):
    """From 4.1 each Ractor has a collector, and this is the main one's."""

    objspace: int  # addresses
    flags: int
    counters: int
    runs: int  # how many collections have begun
    bits: GcBits
    source: str

    @property
    def spans(self) -> list[Span]:
        """Their bytes are a state."""
        return [(self.flags, WORD), (self.counters, COUNTERS * WORD), (self.runs, WORD)]


def gc_progress(state: bytes, bits: GcBits) -> int:
    """Grows whenever an object that was alive at the last value may since have been freed or moved.

    A collection has three steps: marking; the rest of a pause in which objects may yet move; and what
    follows, when only objects that were already dead are swept.
    """
    if not state:
        return 0
    flags = _flags(state)
    mode = flags & MODE_MASK
    is_only_sweeping = mode == SWEEPING and not flags & bits.compacting
    step = 0 if mode == MARKING else 1 if flags & bits.during and not is_only_sweeping else 2
    return 3 * (int.from_bytes(state[-WORD:], "little") % MAX_COUNT) + step


def may_have_reused(before: bytes, after: bytes, bits: GcBits) -> bool:
    """Whether another object can by now be where one was that lay on a stack in the state `before`."""
    progress = gc_progress(before, bits)
    is_marking_bit_by_bit = progress % 3 == 0 and not _flags(before) & bits.during
    return gc_progress(after, bits) >= progress // 3 * 3 + (2 if is_marking_bit_by_bit else 5)


def _flags(state: bytes) -> int:
    return int.from_bytes(state[:WORD], "little")
