"""Censuses, growth and retainers as JSON. A census's JSON is also the file that --save writes."""

import json
from dataclasses import asdict
from typing import Any, TypeVar

from rbsample.errors import RecordingError
from rbsample.profile.heap import Census, ClassCount, ClassGrowth, Growth, PageUse, Retainers
from rbsample.profile.text import escape_control_chars

T = TypeVar("T")

FORMAT, VERSION = "rbsample census", 1
MAX_FILE_SIZE = 64 << 20

_HOW_TO_SAVE = "`rbsample heap -p PID --save FILE` writes one."
_KINDS: dict[type, str] = {
    int: "a whole number",
    str: "a string",
    bool: "true or false",
    list: "an array",
    dict: "an object",
}
_FULLNESS = ("empty", "up_to_25", "up_to_50", "up_to_75", "up_to_100")


def census_json(census: Census) -> str:
    pages = census.pages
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
            "pages": {
                "count": pages.count,
                "bytes": pages.bytes,
                "live_bytes": pages.live_bytes,
                "by_fullness": dict(zip(_FULLNESS, pages.by_fullness, strict=True)),
            },
            "notes": census.notes,
            "gc": census.gc,
            "classes": list(map(asdict, census.classes)),
            "internal": list(map(asdict, census.internal)),
        }
    )


def growth_json(growth: Growth) -> str:
    seconds = growth.seconds
    return _dump(
        {
            "pid": growth.after.pid,
            "seconds": seconds,
            "collections": growth.collections(),
            "major_collections": growth.collections("major_gc_count"),
            "compared": "old objects" if growth.is_of_old_objects else "all objects",
            **{
                when: {
                    "resident_bytes": census.resident_bytes,
                    "page_bytes": census.pages.bytes,
                    "totals": _totals(census.classes),
                    "internal_totals": _totals(census.internal),
                    "notes": census.notes,
                }
                for when, census in (("before", growth.before), ("after", growth.after))
            },
            "classes": [_growth_row(row, seconds) for row in growth.classes],
            "internal": [_growth_row(row, seconds) for row in growth.internal],
        }
    )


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
        }
    )


def _totals(rows: list[ClassCount]) -> dict[str, int]:
    return {
        key: sum(getattr(row, key) for row in rows) for key in ("count", "bytes", "old_count", "old_bytes")
    }


def _dump(document: dict[str, object]) -> str:
    return json.dumps(document, indent=2) + "\n"


def load_census(path: str) -> Census:
    with open(path, "rb") as file:
        data = file.read(MAX_FILE_SIZE + 1)
    if len(data) > MAX_FILE_SIZE:
        raise RecordingError(
            f"{path} is larger than a census can be ({MAX_FILE_SIZE >> 20} MB).", _HOW_TO_SAVE
        )
    try:
        document = json.loads(data)
    except (ValueError, RecursionError) as error:
        reason = f"it is not whole JSON ({error})" if data else "it is empty"
        raise RecordingError(f"{path} is not a saved census: {reason}.", _HOW_TO_SAVE) from None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise RecordingError(f"{path} is JSON, but not a saved census.", _HOW_TO_SAVE)
    try:
        if _count(document["version"]) > VERSION:
            raise RecordingError(f"{path} was saved by a later release of rbsample.", "Upgrade to read it.")
        return _census(document)
    except KeyError as error:
        raise RecordingError(f"The census in {path} is damaged: it lacks {error}.") from None
    except ValueError as error:
        raise RecordingError(f"The census in {path} is damaged: {error}.") from None


def _census(document: dict[str, Any]) -> Census:
    pages, time, resident = _a(dict, document["pages"]), document["time"], document["resident_bytes"]
    if time is not None and not (type(time) in (int, float) and 0 <= time < 1e11):
        raise ValueError("its time is not a number of seconds since 1970")
    return Census(
        pid=_count(document["pid"]),
        ruby_version=_text(document["ruby_version"]),
        time=time,
        resident_bytes=None if resident is None else _count(resident),
        pages=PageUse(
            _count(pages["count"]),
            _count(pages["bytes"]),
            _count(pages["live_bytes"]),
            [_count(_a(dict, pages["by_fullness"])[key]) for key in _FULLNESS],
        ),
        classes=[_row(_a(dict, row)) for row in _a(list, document["classes"])],
        internal=[_row(_a(dict, row)) for row in _a(list, document["internal"])],
        gc={key: _count(value) for key, value in _a(dict, document["gc"]).items()},
        notes=list(map(_text, _a(list, document["notes"]))),
    )


def _row(row: dict[str, Any]) -> ClassCount:
    count, size, old_count, old_size = (
        _count(row[key]) for key in ("count", "bytes", "old_count", "old_bytes")
    )
    return ClassCount(_text(row["name"]), count, size, old_count, old_size, _a(bool, row["slot_only"]))


def _a(kind: type[T], value: object) -> T:
    if type(value) is not kind:
        raise ValueError(f"it has {json.dumps(value)[:40]} in place of {_KINDS[kind]}")
    return value


def _count(value: object) -> int:
    if not 0 <= (number := _a(int, value)) < 1 << 64:
        raise ValueError("it has a count that is out of range")
    return number


def _text(value: object) -> str:
    return escape_control_chars(_a(str, value))
