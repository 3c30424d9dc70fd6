"""What is known of any allocator."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from rbsample.arrays import Words
from rbsample.target.spans import SpanSet


class Usage(NamedTuple):
    """The figures are the allocator's own, whether or not the pages are resident."""

    in_use_bytes: int
    free_bytes: int
    arenas: int
    extent: SpanSet  # all that it has from the kernel
    free: SpanSet
    notes: list[str]


class Chunks(NamedTuple):
    """The blocks that are in use, in order of address."""

    starts: Words  # what malloc returned
    sizes: Words  # with the header
    header: int  # how many bytes of each chunk come before its start
    unread_bytes: int = 0

    def holding(self, addresses: Words) -> Words:
        """The chunk into which each address points, or -1."""
        if not len(self.starts):
            return np.full(len(addresses), -1)
        at = np.searchsorted(self.starts, addresses, "right") - 1
        return np.where(addresses - self.starts[at] < self.sizes[at] - self.header, at, -1)


class Allocator(ABC):
    """Its methods raise BadMemory if they can't find its structs."""

    @abstractmethod
    def usage(self) -> Usage: ...

    @abstractmethod
    def chunks(self, most: int) -> Chunks:
        """Raises MemoryError if there are more than `most`."""
