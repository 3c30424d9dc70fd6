"""A census of a heap, the growth between two, and the paths that keep objects alive."""

from dataclasses import dataclass, field
from typing import NamedTuple

PROMOTION_AGE = 3  # an object is old once it has survived so many collections
GARBAGE_MOVED = "The collector ran during the census, so the counts of young objects are not of one instant."
SHARED = "(shared)"  # the step of a path after which its objects have other holders too


@dataclass(frozen=True)
class ClassCount:
    name: str
    count: int
    bytes: int
    old_count: int
    old_bytes: int
    slot_only: bool  # some of its objects have memory besides their slots that is not counted
    c_bytes: int = 0  # the part of `bytes` that was found by following the pointers of C structs


@dataclass(frozen=True)
class PageUse:
    """The pages of the object heap, which are cut into slots."""

    count: int
    bytes: int
    live_bytes: int  # in the slots of live objects
    by_fullness: list[int]  # how many are empty, then how many are up to 25, 50, 75 and 100% full


@dataclass(frozen=True)
class Division:
    """Resident bytes, each in one part."""

    ruby_pages: int
    malloc_in_use: int
    malloc_free: int
    other_malloc: int  # all of an allocator whose structs are not known
    stacks: int
    jit_code: int
    mapped_files: int
    unexplained: int


class LostChunks(NamedTuple):
    size: int  # of each
    chunks: int
    bytes: int


@dataclass(frozen=True)
class MallocUse:
    """The allocator's own figures, resident or not. None for what could not be told."""

    allocator: str
    total_bytes: int | None
    in_use_bytes: int | None = None
    free_bytes: int | None = None
    arenas: int | None = None
    global_bytes: int | None = None  # in use, and held by C variables and stacks, not by any object
    lost_bytes: int | None = None  # in use, and nothing points to it
    lost: list[LostChunks] = field(default_factory=list)  # largest first


class Footprint(NamedTuple):
    """What a process costs, given that it shares pages with its forks."""

    pss_bytes: int  # its private pages, and its part of each shared one
    private_bytes: int
    swap_bytes: int
    cgroup_limit_bytes: int | None


class Amount(NamedTuple):
    objects: int
    bytes: int
    c_bytes: int


class Holder(NamedTuple):
    """A path from a root, which is that of its parent and one more step."""

    parent: int  # an earlier index of the same list, or -1 for a root
    step: str
    name: str  # of the class that it ends in, or of the root
    objects: int  # at its end
    bytes: int  # of those, and of all that is first reached through them
    c_bytes: int
    is_passing: bool  # its root is a thread or the VM, which also hold the requests that are under way


@dataclass(frozen=True)
class Reachable:
    """The objects that a root leads to."""

    classes: dict[str, Amount]
    holders: list[Holder]


class Site(NamedTuple):
    """The objects of one class that one line allocated."""

    place: str
    name: str
    objects: int
    bytes: int


@dataclass(frozen=True)
class Census:
    pid: int | None  # None for a dump, which tells neither this, nor the version, nor the pages
    ruby_version: str
    time: float | None  # in seconds since 1970; None for a core or a dump
    resident_bytes: int | None
    pages: PageUse | None
    classes: list[ClassCount]  # what ObjectSpace.each_object would yield, largest first
    internal: list[ClassCount]  # the VM's own objects, which it would not
    gc: dict[str, int]  # GC.stat when the census began
    notes: list[str] = field(default_factory=list)  # what makes it uncertain
    division: Division | None = None
    malloc: MallocUse | None = None
    reachable: Reachable | None = None
    sites: list[Site] = field(default_factory=list)  # largest first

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
    c_bytes: int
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
        if self.before.pid != self.after.pid or self.after.pid is None:
            return None
        ran = self.after.gc.get(key, 0) - self.before.gc.get(key, 0)
        return ran if ran >= 0 else None

    @property
    def compared(self) -> str:
        """Garbage comes and goes by the million. Without a graph, age tells most of it from the rest."""
        if self.before.reachable and self.after.reachable:
            return "reachable objects"
        collections = self.collections()
        return "old objects" if collections is None or collections >= PROMOTION_AGE else "all objects"

    @property
    def has_c_memory(self) -> bool:
        """Whether both have it. Otherwise it is left out, or all of it would seem new."""
        return all(any(row.c_bytes for row in census.rows) for census in (self.before, self.after))

    @property
    def classes(self) -> list[ClassGrowth]:
        return self._grown(self.before.classes, self.after.classes)

    @property
    def internal(self) -> list[ClassGrowth]:
        """Apart, since they mostly follow a class that grows, as an environment follows its Proc."""
        return self._grown(self.before.internal, self.after.internal)

    @property
    def sites(self) -> list[Site]:
        before = {site[:2]: site for site in self.before.sites}
        grown = []
        for site in self.after.sites:
            _, _, objects, size = before.get(site[:2], ("", "", 0, 0))
            if site.bytes > size:
                grown.append(site._replace(objects=site.objects - objects, bytes=site.bytes - size))
        return sorted(grown, key=lambda site: -site.bytes)

    def amounts(self, census: Census, rows: list[ClassCount]) -> dict[str, Amount]:
        """Of the objects that are compared."""
        compared, has_c_memory, found = self.compared, self.has_c_memory, {}
        for row in rows:
            if census.reachable and compared == "reachable objects":
                count, size, c_size = census.reachable.classes.get(row.name, (0, 0, 0))
            elif compared == "old objects":
                count, size = row.old_count, row.old_bytes
                c_size = row.c_bytes * size // max(row.bytes, 1)
            else:
                count, size, c_size = row.count, row.bytes, row.c_bytes
            found[row.name] = Amount(count, size, c_size) if has_c_memory else Amount(count, size - c_size, 0)
        return found

    def _grown(self, *rows: list[ClassCount]) -> list[ClassGrowth]:
        """Ranked by the greater of their shares of the growth in objects and in bytes."""
        before, after = map(self.amounts, (self.before, self.after), rows)
        grown = []
        for name, (count, size, c_size) in after.items():
            was = before.get(name, Amount(0, 0, 0))
            if count > was.objects or size > was.bytes:
                changes = count - was.objects, size - was.bytes, c_size - was.c_bytes
                grown.append(ClassGrowth(name, *changes, count, size))
        objects = sum(max(row.count, 0) for row in grown) or 1
        size = sum(max(row.bytes, 0) for row in grown) or 1
        return sorted(grown, key=lambda row: (-max(row.count / objects, row.bytes / size), -row.bytes))


@dataclass(frozen=True)
class RetainingPath:
    steps: tuple[str, ...]  # from a root to the class, as in ("Cache::STORE", "Hash value", "Session")
    count: int
    bytes: int  # of the objects, and of all that only they keep alive
    shared_bytes: int | None = None  # what they lead to that has other holders too; None if not sought


@dataclass(frozen=True)
class Retainers:
    pid: int | None
    ruby_version: str
    class_name: str | None  # None for the whole heap, whose paths are only roots
    paths: list[RetainingPath]  # largest first
    no_path: ClassCount
    tree: list[RetainingPath]  # for a flamegraph: here each path has only the bytes of its own objects
    notes: list[str]
    sites: list[Site] = field(default_factory=list)

    @property
    def count(self) -> int:
        return sum(path.count for path in self.paths) + self.no_path.count
