"""How a recording went, summed over all of its periods."""

from collections import Counter

from rbsample.profile.model import TICKS, Batch

_MAX_NOTES = 100


class Tally:
    def __init__(self) -> None:
        self.counters: Counter[str] = Counter()
        self.notes: list[str] = []  # without repeats
        self._earlier_ns = 0
        self._period_ns = 0

    def add(self, batch: Batch) -> list[str]:
        """Gives those of its notes that are new."""
        if batch.header is not None:
            self._earlier_ns += self._period_ns
            self._period_ns = 0
        self._period_ns = max(self._period_ns, batch.end_ns)
        self.counters.update(batch.counters)
        new = [note for note in dict.fromkeys(batch.notes) if note not in self.notes]
        del new[_MAX_NOTES - len(self.notes) :]
        self.notes += new
        return new

    @property
    def seconds(self) -> float:
        return (self._earlier_ns + self._period_ns) / 1e9

    @property
    def rate(self) -> float:
        return self.counters[TICKS] / self.seconds if self.seconds else 0
