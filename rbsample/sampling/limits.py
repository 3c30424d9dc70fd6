"""The rates that may be asked for, in Hz."""

MIN_RATE = 0.1
MAX_RATE = 10_000
