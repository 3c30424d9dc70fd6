"""Censuses, growth and retainers as JSON. A census's JSON is also the file that --save writes."""

import json
from dataclasses import asdict
from typing import Any

from rbsample.formats.heap.verdict import words_for
from rbsample.profile.analysis.heap.holders import HolderGrowth, grown_holders
from rbsample.profile.analysis.heap.verdict import find_verdict
from rbsample.profile.heap import (
    Census,
    ClassCount,
    ClassGrowth,
    Growth,
    MallocUse,
    PageUse,
    Reachable,
    Retainers,
)

FORMAT, VERSION = "rbsample census", 2
FULLNESS = ("empty", "up_to_25", "up_to_50", "up_to_75", "up_to_100")


def census_json(census: Census) -> str:
    return _dump(
        {
            "format": FORMAT,
            "version": VERSION,
            "pid": census.pid,
            "ruby_version": census.ruby_version,
            "time": census.time,
            "resident_bytes": census.resident_bytes,
            "totals": _totals(census.classes),
            "internal_totals": _totals(census.internal),
            "division": census.division and asdict(census.division),
            "malloc": census.malloc and malloc_document(census.malloc),
            "pages": census.pages and _pages(census.pages),
            "notes": census.notes,
            "gc": census.gc,
            "classes": list(map(asdict, census.classes)),
            "internal": list(map(asdict, census.internal)),
            "sites": list(map(_counted, census.sites)),
            "reachable": census.reachable and _reachable(census.reachable),
        }
    )


def malloc_document(malloc: MallocUse) -> dict[str, object]:
    return asdict(malloc) | {"lost": list(map(_counted, malloc.lost))}


def _pages(pages: PageUse) -> dict[str, object]:
    return asdict(pages) | {"by_fullness": dict(zip(FULLNESS, pages.by_fullness, strict=True))}


def _reachable(reachable: Reachable) -> dict[str, object]:
    return {
        "classes": [{"name": name, **_counted(amount)} for name, amount in reachable.classes.items()],
        "holders": [
            _counted(each) | {"parent": None if each.parent < 0 else each.parent}
            for each in reachable.holders
        ],
    }


def _counted(row: Any) -> dict[str, object]:
    """A tuple can't have a field named `count`, which is what every other row calls it."""
    return {"count" if key in ("objects", "chunks") else key: value for key, value in row._asdict().items()}


def growth_json(growth: Growth) -> str:
    seconds = growth.seconds
    return _dump(
        {
            "pid": growth.after.pid,
            "seconds": seconds,
            "collections": growth.collections(),
            "major_collections": growth.collections("major_gc_count"),
            "compared": growth.compared,
            "verdict": _verdict(growth),
            **{
                when: {
                    "resident_bytes": census.resident_bytes,
                    "page_bytes": census.pages and census.pages.bytes,
                    "division": census.division and asdict(census.division),
                    "malloc": census.malloc and malloc_document(census.malloc),
                    "totals": _totals(census.classes),
                    "internal_totals": _totals(census.internal),
                    "notes": census.notes,
                }
                for when, census in (("before", growth.before), ("after", growth.after))
            },
            "classes": [_growth_row(row, seconds) for row in growth.classes],
            "internal": [_growth_row(row, seconds) for row in growth.internal],
            "holders": list(map(_holder, grown_holders(growth))),
            "sites": list(map(_counted, growth.sites)),
        }
    )


def _verdict(growth: Growth) -> dict[str, object] | None:
    if not (verdict := find_verdict(growth)):
        return None
    holder = verdict.holder and _holder(verdict.holder)
    facts = {
        "kind": verdict.kind.value,
        "bytes": verdict.bytes,
        "name": verdict.name or None,
        "holder": holder,
    }
    return facts | words_for(verdict, growth)._asdict()


def _holder(holder: HolderGrowth) -> dict[str, object]:
    return {
        "steps": holder.steps,
        "count": holder.objects,
        "bytes": holder.bytes,
        "c_bytes": holder.c_bytes,
        "bytes_after": holder.bytes_after,
    }


def _growth_row(row: ClassGrowth, seconds: float | None) -> dict[str, object]:
    return {
        **asdict(row),
        "count_per_second": seconds and row.count / seconds,
        "bytes_per_second": seconds and row.bytes / seconds,
    }


def retainers_json(retainers: Retainers) -> str:
    lost = retainers.no_path
    return _dump(
        {
            "pid": retainers.pid,
            "class": retainers.class_name,
            "count": retainers.count,
            "no_path": {
                "count": lost.count,
                "old_count": lost.old_count,
                "bytes": lost.bytes,
                "share": lost.count / max(retainers.count, 1),
            },
            "notes": retainers.notes,
            "paths": list(map(asdict, retainers.paths)),
            "sites": list(map(_counted, retainers.sites)),
        }
    )


def _totals(rows: list[ClassCount]) -> dict[str, int]:
    return {
        key: sum(getattr(row, key) for row in rows) for key in ("count", "bytes", "old_count", "old_bytes")
    }


def _dump(document: dict[str, object]) -> str:
    return json.dumps(document, indent=2) + "\n"
