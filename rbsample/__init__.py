"""A sampling profiler for Ruby that reads a running process from outside.

The names in `__all__` are the Python API, which docs/api.md describes. Everything else may change.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from rbsample.errors import RbsampleError

if TYPE_CHECKING:
    from rbsample.api.live import Sampler, attach, snapshot
    from rbsample.api.recording import Recording, load
    from rbsample.api.values import Finding, Frame, GvlWait, Operation, Process, Sample, Server, Thread

__version__ = "0.1.0"
__all__ = [
    "Finding",
    "Frame",
    "GvlWait",
    "Operation",
    "Process",
    "RbsampleError",
    "Recording",
    "Sample",
    "Sampler",
    "Server",
    "Thread",
    "attach",
    "load",
    "snapshot",
]

if not TYPE_CHECKING:
    # The command line imports this package too, and its --help must not wait for the profiler to load.

    def __getattr__(name):
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        modules = (import_module(f"rbsample.api.{module}") for module in ("values", "recording", "live"))
        return next(getattr(module, name) for module in modules if hasattr(module, name))

    def __dir__():
        return [*__all__, "__version__"]
