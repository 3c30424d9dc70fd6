"""A sampling profiler for Ruby that never touches the process it reads."""

__version__ = "0.1.0"
