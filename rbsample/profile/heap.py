"""A census of a heap, the growth between two, and the paths that keep objects alive."""

from dataclasses import dataclass, field

PROMOTION_AGE = 3  # an object is old once it has survived so many collections
GARBAGE_MOVED = "The collector ran during the census, so the counts of young objects are not of one instant."


@dataclass(frozen=True)
class ClassCount:
    name: str
    count: int
    bytes: int
    old_count: int
    old_bytes: int
    slot_only: bool  # some of its objects have memory besides their slots that is not counted


@dataclass(frozen=True)
class PageUse:
    """The pages of the object heap, which are cut into slots."""

    count: int
    bytes: int
    live_bytes: int  # in the slots of live objects
    by_fullness: list[int]  # how many are empty, then how many are up to 25, 50, 75 and 100% full


@dataclass(frozen=True)
class Census:
    pid: int
    ruby_version: str
    time: float | None  # in seconds since 1970; None for a core
    resident_bytes: int | None
    pages: PageUse
    classes: list[ClassCount]  # what ObjectSpace.each_object would yield, largest first
    internal: list[ClassCount]  # the VM's own objects, which it would not
    gc: dict[str, int]  # GC.stat when the census began
    notes: list[str] = field(default_factory=list)  # what makes it uncertain

    @property
    def rows(self) -> list[ClassCount]:
        return sorted([*self.classes, *self.internal], key=lambda row: (-row.bytes, row.name))

    @property
    def bytes(self) -> int:
        return sum(row.bytes for row in self.rows)


@dataclass(frozen=True)
class ClassGrowth:
    name: str
    count: int  # the change
    bytes: int
    count_after: int
    bytes_after: int


@dataclass(frozen=True)
class Growth:
    before: Census
    after: Census

    @property
    def seconds(self) -> float | None:
        before, after = self.before.time, self.after.time
        return after - before if before is not None and after is not None and after > before else None

    def collections(self, key: str = "count") -> int | None:
        """How many ran between the two. None if the censuses are of different processes."""
        ran = self.after.gc.get(key, 0) - self.before.gc.get(key, 0)
        return ran if self.before.pid == self.after.pid and ran >= 0 else None

    @property
    def is_of_old_objects(self) -> bool:
        """Garbage comes and goes by the million, so only old objects count, if any had time to grow old."""
        collections = self.collections()
        return collections is None or collections >= PROMOTION_AGE

    @property
    def classes(self) -> list[ClassGrowth]:
        return self._grown(self.before.classes, self.after.classes)

    @property
    def internal(self) -> list[ClassGrowth]:
        """Apart, since they mostly follow a class that grows, as an environment follows its Proc."""
        return self._grown(self.before.internal, self.after.internal)

    def _grown(self, *censuses: list[ClassCount]) -> list[ClassGrowth]:
        """Ranked by the greater of their shares of the growth in objects and in bytes."""
        before, after = (
            {
                row.name: (row.old_count, row.old_bytes) if self.is_of_old_objects else (row.count, row.bytes)
                for row in rows
            }
            for rows in censuses
        )
        grown = []
        for name, (count, size) in after.items():
            count_before, size_before = before.get(name, (0, 0))
            if count > count_before or size > size_before:
                grown.append(ClassGrowth(name, count - count_before, size - size_before, count, size))
        objects = sum(max(row.count, 0) for row in grown) or 1
        size = sum(max(row.bytes, 0) for row in grown) or 1
        return sorted(grown, key=lambda row: (-max(row.count / objects, row.bytes / size), -row.bytes))


@dataclass(frozen=True)
class RetainingPath:
    steps: tuple[str, ...]  # from a root to the class, as in ("Cache::STORE", "Hash value", "Session")
    count: int
    bytes: int  # of the objects, and of all that is reached through them first


@dataclass(frozen=True)
class Retainers:
    pid: int
    ruby_version: str
    class_name: str | None  # None for the whole heap, whose paths are only roots
    paths: list[RetainingPath]  # largest first
    no_path: ClassCount
    tree: list[RetainingPath]  # for a flamegraph: here each path has only the bytes of its own objects
    notes: list[str]

    @property
    def count(self) -> int:
        return sum(path.count for path in self.paths) + self.no_path.count
