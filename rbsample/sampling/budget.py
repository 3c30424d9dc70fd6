"""Chooses the rate at which sampling stays within a share of one core."""

from collections import deque
from statistics import median

LEAST_RATE = 1.0  # Hz

_MARGIN = 0.95
_WARMING_SECONDS = 10  # in which all code is new; that cost comes once, and is no debt
_READINGS, _LEAST_READINGS, _SMOOTHED_READINGS = 30, 8, 60  # batches
_LARGEST_RISE = 3
_MOST_DEBT_SECONDS, _MOST_CREDIT_SECONDS, _REPAYMENT_SECONDS = 30, 10, 100
# Each change begins a period. So the rate stays while the budget allows it to be multiplied by these.
_CLOSE_ENOUGH, _NOT_URGENT = (0.97, 1.1), (0.6, 1.6)


class Budget:
    """It goes by the usual cost of a second, and pays off the rest slowly.

    An attach or a report costs as much as many seconds of ticks, and must not make the rate collapse.
    """

    def __init__(self, share: float, rate: float, seconds: float, cpu_seconds: float) -> None:
        self.rate = self._most = rate
        self._share = share * _MARGIN
        self._last = seconds, cpu_seconds
        self._warm_at = seconds + _WARMING_SECONDS
        self._debt = self._lasting_debt = 0.0  # in seconds of CPU
        self._readings: deque[float] = deque(maxlen=_READINGS)  # shares, at this rate

    def is_exhausted(self) -> bool:
        """Whether even the lowest rate costs far too much. If so, it starts to measure again."""
        readings = self._readings
        is_over = len(readings) >= _LEAST_READINGS and median(readings) * _NOT_URGENT[0] > self._share
        if is_exhausted := is_over and self.rate <= LEAST_RATE:
            readings.clear()
        return is_exhausted

    def update(self, seconds: float, cpu_seconds: float) -> bool:
        """Takes our clocks after a batch. Gives whether `rate` has changed."""
        (before, cpu_before), self._last, share = self._last, (seconds, cpu_seconds), self._share
        debt = self._debt + cpu_seconds - cpu_before - share * (seconds - before)
        if seconds > self._warm_at:
            self._debt = min(max(debt, -share * _MOST_CREDIT_SECONDS), share * _MOST_DEBT_SECONDS)
        self._lasting_debt += (max(self._debt, 0) - self._lasting_debt) / _SMOOTHED_READINGS
        self._readings.append((cpu_seconds - cpu_before) / (seconds - before))
        if (count := len(self._readings)) < _LEAST_READINGS:
            return False
        factor = (share - self._lasting_debt / _REPAYMENT_SECONDS) / max(median(self._readings), 1e-9)
        rate = min(max(round(self.rate * min(factor, _LARGEST_RISE), 1), LEAST_RATE), self._most)
        low, high = _CLOSE_ENOUGH if count == _READINGS else _NOT_URGENT
        if rate == self.rate or low < factor < high:
            return False
        self.rate = rate
        self._readings.clear()
        return True
