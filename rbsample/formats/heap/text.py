"""Censuses, growth and retainers as text for people."""

import textwrap
from collections.abc import Iterable, Sequence

from rbsample.formats.wording import counted, duration, percent, size
from rbsample.profile.heap import GARBAGE_MOVED, PROMOTION_AGE, Census, ClassGrowth, Growth, Retainers

_WIDTH = 100
_INTERNAL_ROWS = 3
_SLOT_ONLY = (
    "* Only the slots count for classes, modules, Regexp, MatchData, IO, objects that wrap C data, and the "
    "VM's code. What else they own is in the rest."
)


def census_text(census: Census, limit: int) -> str:
    rows, pages, whole = census.rows, census.pages, census.bytes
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
        name = f"({len(others):,} more, which --rows shows)"
        table.append((size(rest), percent(rest, whole), f"{count:,}", f"{old:,}", name))

    steps = ("empty", "up to 25% full", "up to 50%", "up to 75%", "fuller")
    fullness = ", ".join(f"{count:,} {step}" for count, step in zip(pages.by_fullness, steps, strict=True))
    objects = counted(sum(row.count for row in rows), "live object")
    return _paragraphs(
        [f"Process {census.pid}, Ruby {census.ruby_version}: {objects} in {size(whole)}"],
        _table([(size(amount), words) for words, amount in _memory(census)]),
        [f"{counted(pages.count, 'heap page')}, {percent(pages.live_bytes, pages.bytes)} full: {fullness}"],
        _table(table),
        _wrapped([_SLOT_ONLY] * any(row.slot_only for row in shown) + census.notes),
    )


def _memory(census: Census) -> list[tuple[str, int]]:
    pages, resident = census.pages, census.resident_bytes
    owned = census.bytes - pages.live_bytes
    parts = [
        ("live objects' slots in heap pages", pages.live_bytes),
        ("free slots in heap pages", pages.bytes - pages.live_bytes),
        ("malloc memory that objects own", owned),
    ]
    if resident is None:
        return parts
    # Room that an object has reserved and never written is not resident, so the parts can exceed the whole.
    rest = max(0, resident - pages.bytes - owned)
    return [
        *parts,
        ("the rest: code, stacks, C extensions, malloc's free space", rest),
        ("resident", resident),
    ]


def growth_text(growth: Growth, limit: int) -> str:
    before, after, seconds = growth.before, growth.after, growth.seconds
    title = f"Process {after.pid}" if before.pid == after.pid else f"From process {before.pid} to {after.pid}"
    title += f", Ruby {after.ruby_version}"
    if seconds:
        title += f", over {duration(round(seconds * 1e9))}"
    if (collections := growth.collections()) is not None:
        title += (
            f": {counted(collections, 'collection')}, {growth.collections('major_gc_count') or 0:,} major"
        )

    earlier, later = (
        dict(_memory(census))
        | {"old objects alone, with what they own": sum(row.old_bytes for row in census.rows)}
        for census in (before, after)
    )
    memory = [("before", "after", "change", "")] + [
        (size(earlier[words]), size(amount), _signed_size(amount - earlier[words]), words)
        for words, amount in later.items()
        if words in earlier
    ]

    kind = "old objects" if growth.is_of_old_objects else "objects"
    grown, internal = growth.classes, growth.internal[:_INTERNAL_ROWS]
    unit, span = ("s", 1) if not seconds or seconds < 600 else ("min", 60)

    def cells(row: ClassGrowth) -> tuple[str, ...]:
        count_rate = byte_rate = ""
        if seconds:
            rate = row.count * span / seconds
            count_rate = f"{rate:+,.{0 if abs(rate) >= 10 else 1}f}"
            byte_rate = _signed_size(round(row.bytes * span / seconds))
        now = f"{row.count_after:,}"
        return f"{row.count:+,}", count_rate, _signed_size(row.bytes), byte_rate, now, row.name

    table = [(kind, f"per {unit}", "bytes", f"per {unit}", "now", "class"), *map(cells, grown[:limit])]
    if len(grown) > limit:
        table.append(("", "", "", "", "", f"({len(grown) - limit:,} more, which --rows shows)"))
    table += map(cells, internal)

    notes = list(dict.fromkeys(note for note in before.notes + after.notes if note != GARBAGE_MOVED))
    if not growth.is_of_old_objects:
        notes.append(
            f"An object is old after {PROMOTION_AGE} collections, and fewer ran. So this compares all "
            "objects, garbage included. Watch for longer, or while the process is at work."
        )
    elif growth.collections("major_gc_count") == 0 and grown:
        notes.append("No major collection ran, so some of these may be garbage that the next one will free.")
    return _paragraphs(
        [title],
        _table(memory),
        _table(table) if grown or internal else [f"No class has more {kind} than before."],
        _wrapped(notes),
    )


def retainers_text(retainers: Retainers, limit: int) -> str:
    paths, lost = retainers.paths, retainers.no_path
    subject = f"{retainers.count:,} {retainers.class_name or 'objects'}"
    table = [("retained", "share", "path from a root" if retainers.class_name else "root")]
    for path in paths[:limit]:
        line = f"{' -> '.join(path.steps)} ({path.count:,})"
        table.append((size(path.bytes), percent(path.count, retainers.count), line))
    if others := paths[limit:]:
        count = sum(path.count for path in others)
        line = f"({len(others):,} more, which --rows shows) ({count:,})"
        table.append((size(sum(path.bytes for path in others)), percent(count, retainers.count), line))

    verdict = "A path was found for all of them."
    if lost.count:
        young, share = lost.count - lost.old_count, percent(lost.count, retainers.count)
        verdict = f"No path was found for {lost.count:,} of them ({share}): "
        verdict += f"{young:,} young, {lost.old_count:,} old."
        if young:
            verdict += " Young ones are most likely garbage."
        if lost.old_count:
            verdict += " Old ones await a major collection, or only the VM or C code holds them."
    return _paragraphs(
        [f"Process {retainers.pid}, Ruby {retainers.ruby_version}: what holds its {subject}"],
        _table(table) if paths else [],
        _wrapped([verdict, *retainers.notes]),
    )


def _signed_size(amount: int) -> str:
    return f"{'-' if amount < 0 else '+'}{size(abs(amount))}"


def _table(rows: Sequence[Sequence[str]]) -> list[str]:
    """Figures to the right, and the last column to the left."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)][:-1]
    return ["  ".join(["", *map(str.rjust, row, widths), row[-1]]).rstrip() for row in rows]


def _wrapped(notes: Iterable[str]) -> list[str]:
    return [line for note in notes for line in textwrap.wrap(note, _WIDTH)]


def _paragraphs(*paragraphs: list[str]) -> str:
    return "\n\n".join("\n".join(lines) for lines in paragraphs if lines) + "\n"
