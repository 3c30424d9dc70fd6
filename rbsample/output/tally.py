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

    def add(self, batch: Batch) -> None:
        if batch.header is not None:
            self._earlier_ns += self._period_ns
            self._period_ns = 0
        self._period_ns = max(self._period_ns, batch.end_ns)
        self.counters.update(batch.counters)
        for note in batch.notes:
            if note not in self.notes and len(self.notes) < _MAX_NOTES:
                self.notes.append(note)

    @property
    def seconds(self) -> float:
        return (self._earlier_ns + self._period_ns) / 1e9

    @property
    def rate(self) -> float:
        return self.counters[TICKS] / self.seconds if self.seconds else 0
