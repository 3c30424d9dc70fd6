"""How a recording went, summed over all of its periods."""

from collections import Counter
from collections.abc import Iterator

from rbsample.formats.wording import counted, duration, limits_met, other_losses, percent
from rbsample.profile.model import LATE, TICKS, UNREADABLE_SAMPLES, Batch

_MAX_NOTES = 100


class Totals:
    def __init__(self) -> None:
        self.counters: Counter[str] = Counter()
        self.notes: list[str] = []  # without repeats
        self.has_samples = False
        self._earlier_ns = 0
        self._period_ns = 0

    def add(self, batch: Batch) -> list[str]:
        """Gives those of its notes that are new."""
        if batch.header is not None:
            self._earlier_ns += self._period_ns
            self._period_ns = 0
        self._period_ns = max(self._period_ns, batch.end_ns)
        self.counters.update(batch.counters)
        self.has_samples |= bool(batch.runs)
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

    def describe(self, rate_asked: float, with_notes: bool) -> Iterator[str]:
        """The lines that close a recording."""
        ticks, late = self.counters[TICKS], self.counters[LATE]
        late_share = f" ({percent(late, ticks + late)})" if late else ""
        yield (
            f"Sampled {counted(ticks, 'time')} in {duration(round(self.seconds * 1e9))}, "
            f"at {self.rate:.1f} Hz of {rate_asked:g}: "
            f"{late:,} late{late_share}, {self.counters[UNREADABLE_SAMPLES]:,} unreadable."
        )
        yield from (f"  {loss}" for loss in other_losses(self.counters))
        yield from limits_met(self.counters)
        if with_notes:
            yield from (f"Note: {note}" for note in self.notes)
