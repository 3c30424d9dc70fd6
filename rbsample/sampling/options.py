"""What a sampler can be asked to do."""

from dataclasses import dataclass

MIN_RATE = 0.1  # Hz
MAX_RATE = 10_000


@dataclass(frozen=True)
class SamplerOptions:
    rate: float = 99
    duration: float | None = None
    subprocesses: bool = False
    tags: tuple[str, ...] = ()
    force_version: str | None = None
    native: bool = False
    native_all: bool = False
    rotate: float | None = None  # seconds after which a fresh profile begins, with no gap
    await_ruby: bool = False  # a spawned command: it may become Ruby later, and its exit ends sampling
    follow_daemons: bool = False  # its exit does not: the orphans that have become our children are awaited
    operations: bool = True
    show_secrets: bool = False  # keep paths and command lines whole
    avoid_target_cpus: bool = False
    long_batches: bool = False  # of a second and not half a second, once under way; that is cheaper
    names_services: bool = False  # each process gets its service, container and pod
    service: str = ""  # the name for all, in place of each one's own
    max_cpu: float | None = None  # the share of one core within which to stay, by lowering the rate
    stand_ins: bool = True  # while no thread runs, one of each process counts in the default mode
