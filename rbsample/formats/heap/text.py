"""Censuses, growth and retainers as text for people."""

import textwrap
from collections.abc import Iterable, Sequence
from dataclasses import asdict

from rbsample.formats.heap.verdict import PARTS, signed_size, words_for
from rbsample.formats.wording import counted, duration, percent, size
from rbsample.profile.analysis.heap.holders import grown_holders
from rbsample.profile.analysis.heap.verdict import find_verdict
from rbsample.profile.heap import (
    GARBAGE_MOVED,
    PROMOTION_AGE,
    Census,
    ClassGrowth,
    Growth,
    MallocUse,
    Retainers,
    Site,
)

_WIDTH = 100
_INTERNAL_ROWS, _FEW_ROWS = 3, 5
_MUCH = 1 << 20
_SMALLEST_HOLDER = 4 << 10
_SLOT_ONLY = (
    "* Only the slots count for classes, modules, Regexp, MatchData, IO, objects that wrap C data, and the "
    "VM's code. Their C memory was not followed."
)

Row = tuple[str, ...]


def census_text(census: Census, limit: int) -> str:
    rows, whole = census.rows, census.bytes
    shown, others = rows[:limit], rows[limit:]
    table = [("bytes", "share", "objects", "old", "class")]
    for row in shown:
        name = row.name + " *" * row.slot_only
        table.append(
            (size(row.bytes), percent(row.bytes, whole), f"{row.count:,}", f"{row.old_count:,}", name)
        )
    if others:
        rest = sum(row.bytes for row in others)
        count, old = sum(row.count for row in others), sum(row.old_count for row in others)
        table.append((size(rest), percent(rest, whole), f"{count:,}", f"{old:,}", _more(len(others))))

    resident, objects = _resident(census), counted(sum(row.count for row in rows), "live object")
    total = resident.get("resident", 0)
    return _paragraphs(
        [f"{_subject(census.pid, census.ruby_version)}: {objects} in {size(whole)}"],
        _table(
            [
                (size(amount), *[percent(amount, total)] * bool(census.division), words)
                for words, amount in resident.items()
            ]
        ),
        _wrapped([*_about_pages(census), *_about_malloc(census)]),
        _table(table),
        _lost(census.malloc) if census.malloc else [],
        _sites(census.sites, limit, ""),
        _wrapped([_SLOT_ONLY] * any(row.slot_only for row in shown) + census.notes),
    )


def _subject(pid: int | None, ruby_version: str) -> str:
    return "A heap dump" if pid is None else f"Process {pid}, Ruby {ruby_version}"


def _resident(census: Census) -> dict[str, int]:
    if not census.division:
        return {"resident": census.resident_bytes} if census.resident_bytes else {}
    parts = asdict(census.division)
    absent = ("malloc_in_use", "malloc_free") if parts["other_malloc"] else ("other_malloc",)
    return {PARTS[part]: amount for part, amount in parts.items() if part not in absent} | {
        "resident": sum(parts.values())
    }


def _about_pages(census: Census) -> list[str]:
    if not (pages := census.pages):
        return []
    steps = ("empty", "up to 25% full", "up to 50%", "up to 75%", "fuller")
    fullness = ", ".join(f"{count:,} {step}" for count, step in zip(pages.by_fullness, steps, strict=True))
    return [
        f"{counted(pages.count, 'heap page')}, {percent(pages.live_bytes, pages.bytes)} full: {fullness}."
    ]


def _about_malloc(census: Census) -> list[str]:
    if not (malloc := census.malloc):
        return []
    if malloc.in_use_bytes is None:
        total = "" if malloc.total_bytes is None else f", with {size(malloc.total_bytes)} resident"
        return [f"malloc is {malloc.allocator}{total}. How much of that is free can't be read."]
    lines = [
        f"malloc is {malloc.allocator}, with {size(malloc.in_use_bytes)} in use and "
        f"{size(malloc.free_bytes or 0)} free in {counted(malloc.arenas or 0, 'arena')}."
    ]
    if (
        census.division
        and malloc.in_use_bytes - census.division.malloc_in_use - census.division.ruby_pages > _MUCH
    ):
        lines[0] += (
            f" Only {size(census.division.malloc_in_use)} of what is in use is resident. The rest was never "
            "written, or is in swap, and it counts in the bytes of its classes below."
        )
    if malloc.global_bytes is not None:
        owned = census.bytes - (census.pages.live_bytes if census.pages else 0)
        lines.append(
            f"Objects own {size(owned)} of it, the VM and C variables hold {size(malloc.global_bytes)}, "
            f"and nothing points to {size(malloc.lost_bytes or 0)}."
        )
    return lines


def _lost(malloc: MallocUse) -> list[str]:
    if (malloc.lost_bytes or 0) < _MUCH:
        return []
    rows = [(size(row.bytes), f"{row.chunks:,}", f"{row.size:,} bytes") for row in malloc.lost[:_FEW_ROWS]]
    title = "A C leak: malloc memory that is in use, and that nothing points to"
    return [title, *_table([("bytes", "chunks", "each of"), *rows])]


def _sites(sites: list[Site], limit: int, sign: str) -> list[str]:
    rows: list[Row] = [
        (sign + size(each.bytes), f"{sign}{each.objects:,}", f"{each.name} from {each.place}")
        for each in sites[:limit]
    ]
    rows += [("", "", _more(len(sites) - limit))] * (len(sites) > limit)
    return _table([("bytes", "objects", "allocation site"), *rows]) if sites else []


def growth_text(growth: Growth, limit: int) -> str:
    before, after, seconds = growth.before, growth.after, growth.seconds
    title = _subject(after.pid, after.ruby_version)
    if before.pid != after.pid:
        title += f", against {'a heap dump' if before.pid is None else f'process {before.pid}'}"
    elif after.pid is None:
        title = "Two heap dumps"
    if seconds:
        title += f", over {duration(round(seconds * 1e9))}"
    if (collections := growth.collections()) is not None:
        title += (
            f": {counted(collections, 'collection')}, {growth.collections('major_gc_count') or 0:,} major"
        )
    earlier, later = (_totals(growth, census) for census in (before, after))
    memory = [("before", "after", "change", "")] + [
        (size(earlier[words]), size(amount), signed_size(amount - earlier[words]), words)
        for words, amount in later.items()
        if words in earlier
    ]
    holders = [
        (f"{each.objects:+,}", signed_size(each.bytes), size(each.bytes_after), " -> ".join(each.steps))
        for each in grown_holders(growth)
        if each.bytes >= _SMALLEST_HOLDER
    ]
    return _paragraphs(
        [title],
        _table(memory),
        _grown_classes(growth, limit),
        _table([("objects", "bytes", "now", "holder"), *holders[: min(limit, _FEW_ROWS)]]) if holders else [],
        _sites(growth.sites, limit, "+"),
        _wrapped(_growth_notes(growth)),
        _verdict(growth),
    )


def _totals(growth: Growth, census: Census) -> dict[str, int]:
    amounts = growth.amounts(census, census.rows).values()
    c_size = sum(each.c_bytes for each in amounts)
    totals = _resident(census) | {growth.compared: sum(each.bytes for each in amounts) - c_size}
    if growth.has_c_memory:
        totals["their C memory"] = c_size
    if census.malloc and census.malloc.lost_bytes is not None:
        totals["C memory of the VM and of C variables"] = census.malloc.global_bytes or 0
        totals["C memory that nothing points to"] = census.malloc.lost_bytes
    return totals


def _grown_classes(growth: Growth, limit: int) -> list[str]:
    grown, internal, seconds = growth.classes, growth.internal[:_INTERNAL_ROWS], growth.seconds
    unit, span = ("s", 1) if not seconds or seconds < 600 else ("min", 60)

    def cells(row: ClassGrowth) -> Row:
        count_rate = byte_rate = ""
        if seconds:
            rate = row.count * span / seconds
            count_rate = f"{rate:+,.{0 if abs(rate) >= 10 else 1}f}"
            byte_rate = signed_size(round(row.bytes * span / seconds))
        now = f"{row.count_after:,}"
        return f"{row.count:+,}", count_rate, signed_size(row.bytes), byte_rate, now, row.name

    per = f"per {unit}" * bool(seconds)
    table = [(growth.compared, per, "bytes", per, "now", "class"), *map(cells, grown[:limit])]
    if len(grown) > limit:
        table.append(("", "", "", "", "", _more(len(grown) - limit)))
    table += map(cells, internal)
    return _table(table) if grown or internal else [f"No class has grown, counting {growth.compared}."]


def _growth_notes(growth: Growth) -> list[str]:
    notes = [note for note in growth.before.notes + growth.after.notes if note != GARBAGE_MOVED]
    if growth.compared == "all objects":
        notes.append(
            f"A census does not tell what is reachable. An object is old after {PROMOTION_AGE} collections, "
            "and fewer ran. So this compares all objects, garbage included."
        )
    elif growth.compared == "old objects":
        notes.append(
            "A census does not tell what is reachable, so this compares old objects. Some may have merely "
            "grown old, or be garbage that the next major collection will free."
        )
    return list(dict.fromkeys(notes))


def _verdict(growth: Growth) -> list[str]:
    if not (verdict := find_verdict(growth)):
        return []
    text, evidence, next_step = words_for(verdict, growth)
    details = _wrapped([*evidence, f"Next: {next_step}"])
    return [f"Verdict: {text}", *(f"  {line}" for line in details)]


def retainers_text(retainers: Retainers, limit: int) -> str:
    paths, lost = retainers.paths, retainers.no_path
    subject, whole = (
        f"{retainers.count:,} {retainers.class_name or 'objects'}",
        sum(each.bytes for each in paths),
    )
    table = [("retained", "share", "shared", "path from a root" if retainers.class_name else "root")]
    for path in paths[:limit]:
        shared = "?" if path.shared_bytes is None else size(path.shared_bytes)
        line = f"{' -> '.join(path.steps)} ({path.count:,})"
        table.append((size(path.bytes), percent(path.bytes, whole), shared, line))
    if others := paths[limit:]:
        count, rest = sum(path.count for path in others), sum(path.bytes for path in others)
        table.append((size(rest), percent(rest, whole), "", f"{_more(len(others))} ({count:,})"))

    notes = ["A path was found for all of them."]
    if lost.count:
        notes = [
            f"No path was found for {lost.count:,} of them ({percent(lost.count, retainers.count)}), "
            f"{lost.old_count:,} of which are old. Such objects have been dropped and await a collection, or "
            "were made or moved while the heap was read."
        ]
    if any(path.shared_bytes for path in paths[:limit]):
        notes.append("Retained bytes would be freed with the objects. Shared bytes have other holders too.")
    return _paragraphs(
        [f"{_subject(retainers.pid, retainers.ruby_version)}: what holds its {subject}"],
        _table(table) if paths else [],
        _sites(retainers.sites, limit, ""),
        _wrapped(notes + retainers.notes),
    )


def _more(count: int) -> str:
    return f"({count:,} more, which --rows shows)"


def _table(rows: Sequence[Row]) -> list[str]:
    """Figures to the right, and the last column to the left."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)][:-1]
    return ["  ".join(["", *map(str.rjust, row, widths), row[-1]]).rstrip() for row in rows]


def _wrapped(notes: Iterable[str]) -> list[str]:
    return [line for note in notes for line in textwrap.wrap(note, _WIDTH, break_on_hyphens=False)]


def _paragraphs(*paragraphs: list[str]) -> str:
    return "\n\n".join("\n".join(lines) for lines in paragraphs if lines) + "\n"
