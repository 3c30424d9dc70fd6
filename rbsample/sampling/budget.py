"""Chooses the rate at which sampling stays within a share of one core."""

from collections import deque

LEAST_RATE = 1.0  # Hz

_MARGIN = 0.93
_READINGS, _LEAST_READINGS = 15, 6  # batches
_SPIKES = 5  # one reading in so many is left out of the usual cost, and paid off as a debt
_MOST_DEBT_SECONDS, _MOST_CREDIT_SECONDS, _REPAYMENT_SECONDS = 30, 10, 100
_WORTH_LOWERING, _WORTH_RAISING = 0.95, 1.15  # each change begins a period


class Budget:
    """An attach or a report costs as much as many seconds of ticks, and must not make the rate collapse."""

    def __init__(self, share: float, rate: float, seconds: float, cpu_seconds: float) -> None:
        self.rate = self._most = rate
        self._share = share * _MARGIN
        self._last = seconds, cpu_seconds
        self._debt = 0.0  # in seconds of CPU
        self._readings: deque[float] = deque(maxlen=_READINGS)  # shares, at this rate

    def update(self, seconds: float, cpu_seconds: float) -> bool:
        """Takes our clocks after a batch. Gives whether `rate` has changed."""
        (before, cpu_before), self._last, share = self._last, (seconds, cpu_seconds), self._share
        debt = self._debt + cpu_seconds - cpu_before - share * (seconds - before)
        self._debt = min(max(debt, -share * _MOST_CREDIT_SECONDS), share * _MOST_DEBT_SECONDS)
        self._readings.append((cpu_seconds - cpu_before) / (seconds - before))
        if (count := len(self._readings)) < _LEAST_READINGS:
            return False
        usual = sorted(self._readings)[: count - count // _SPIKES]
        factor = (share - max(self._debt, 0) / _REPAYMENT_SECONDS) / max(sum(usual) / len(usual), 1e-9)
        rate = min(max(round(self.rate * min(factor, 2), 1), LEAST_RATE), self._most)
        is_worth_raising = count == _READINGS and (factor > _WORTH_RAISING or rate == self._most)
        if rate == self.rate or not (factor < _WORTH_LOWERING or is_worth_raising):
            return False
        self.rate = rate
        self._readings.clear()
        return True
