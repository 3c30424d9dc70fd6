"""How much a file may hold. Each limit is well above what real profiles need; docs/formats.md lists them."""

from typing import NamedTuple

from rbsample.errors import RecordingError


class Limit(NamedTuple):
    most: int
    what: str

    @property
    def excess(self) -> str:
        return f"it is past the limit of {self.most:,} {self.what}"

    def check(self, amount: int) -> None:
        if amount > self.most:
            raise RecordingError(self.excess)


DEPTH = Limit(100_000, "frames in a stack")
FRAMES = Limit(2_000_000, "distinct frames")
STACKS = Limit(30_000_000, "distinct stacks and their prefixes")
THREADS = Limit(1_000_000, "threads, processes or sets of tags")
TEXT = Limit(512 << 20, "bytes of distinct names and paths")
LINE = Limit(32 << 20, "bytes in a line, or in the tables of a batch")
DOCUMENT = Limit(256 << 20, "bytes of JSON, Marshal or pprof, which are read whole")
BATCH = Limit(4_000_000, "stacks or runs in a batch")
RUNS = Limit(50_000_000, "runs held in memory; --from and --to keep fewer")
OPERATIONS = Limit(20_000_000, "operations, spans and GC readings held in memory")
SAMPLES = Limit((1 << 32) - 1, "samples in one run")
TIME = Limit(1 << 61, "nanoseconds")
DECOMPRESSED = Limit(256 << 30, "bytes when decompressed")

# A profile of one unchanging stack deflates by up to 350 times; only repeats of a few bytes reach 1000.
EXPANSION = Limit(400, "bytes decompressed for each one stored")
EXPANSION_GRACE = 16 << 20  # bytes that may come out before that counts
