"""Reads a census that --save wrote, of any version."""

import json
from dataclasses import fields
from typing import Any, TypeVar

from rbsample.errors import RecordingError
from rbsample.formats.heap.documents import FORMAT, FULLNESS, VERSION
from rbsample.profile.heap import (
    Amount,
    Census,
    ClassCount,
    Division,
    Holder,
    LostChunks,
    MallocUse,
    PageUse,
    Reachable,
    Site,
)
from rbsample.profile.io.streams import Stream
from rbsample.profile.text import escape_control_chars

T = TypeVar("T")

MAX_FILE_SIZE = 64 << 20

_MAX_DEPTH = 100
_HOW_TO_SAVE = "`rbsample heap -p PID --save FILE` writes one. A file from ObjectSpace.dump_all will do too."
_KINDS: dict[type, str] = {
    int: "a whole number",
    str: "a string",
    bool: "true or false",
    list: "an array",
    dict: "an object",
}


def read_census(stream: Stream, path: str) -> Census:
    data = stream.peek(MAX_FILE_SIZE + 1)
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
    """Version 1 lacks the keys that are read with `get`."""
    time = document["time"]
    if time is not None and not (type(time) in (int, float) and 0 <= time < 1e11):
        raise ValueError("its time is not a number of seconds since 1970")
    pages, division, malloc, reachable = (
        None if part is None else _a(dict, part)
        for part in (document["pages"], *map(document.get, ("division", "malloc", "reachable")))
    )
    return Census(
        pid=_count_if_any(document["pid"]),
        ruby_version=_text(document["ruby_version"]),
        time=time,
        resident_bytes=_count_if_any(document["resident_bytes"]),
        pages=None if pages is None else _pages(pages),
        classes=list(map(_row, _objects(document["classes"]))),
        internal=list(map(_row, _objects(document["internal"]))),
        gc={key: _count(value) for key, value in _a(dict, document["gc"]).items()},
        notes=list(map(_text, _a(list, document["notes"]))),
        division=Division(*_counts(division, *(each.name for each in fields(Division))))
        if division
        else None,
        malloc=_malloc(malloc) if malloc else None,
        reachable=_reachable(reachable) if reachable else None,
        sites=[
            Site(_text(row["place"]), _text(row["name"]), *_counts(row, "count", "bytes"))
            for row in _objects(document.get("sites", []))
        ],
    )


def _pages(pages: dict[str, Any]) -> PageUse:
    count, size, live = _counts(pages, "count", "bytes", "live_bytes")
    return PageUse(count, size, live, _counts(_a(dict, pages["by_fullness"]), *FULLNESS))


def _row(row: dict[str, Any]) -> ClassCount:
    count, size, old_count, old_size = _counts(row, "count", "bytes", "old_count", "old_bytes")
    slot_only, c_size = _a(bool, row["slot_only"]), _count(row.get("c_bytes", 0))
    return ClassCount(_text(row["name"]), count, size, old_count, old_size, slot_only, c_size)


def _malloc(malloc: dict[str, Any]) -> MallocUse:
    figures = {each.name: _count_if_any(malloc[each.name]) for each in fields(MallocUse)[1:-1]}
    lost = [LostChunks(*_counts(row, "size", "count", "bytes")) for row in _objects(malloc["lost"])]
    return MallocUse(_text(malloc["allocator"]), **figures, lost=lost)


def _reachable(reachable: dict[str, Any]) -> Reachable:
    classes = {
        _text(row["name"]): Amount(*_counts(row, "count", "bytes", "c_bytes"))
        for row in _objects(reachable["classes"])
    }
    holders: list[Holder] = []
    depths = {-1: 0}
    for index, row in enumerate(_objects(reachable["holders"])):
        parent = -1 if row["parent"] is None else _count(row["parent"])
        if depths.get(parent, _MAX_DEPTH) >= _MAX_DEPTH:
            raise ValueError("a holder has no path from a root")
        depths[index] = depths[parent] + 1
        count, size, c_size = _counts(row, "count", "bytes", "c_bytes")
        holders.append(
            Holder(
                parent,
                _text(row["step"]),
                _text(row["name"]),
                count,
                size,
                c_size,
                _a(bool, row["is_passing"]),
            )
        )
    return Reachable(classes, holders)


def _objects(value: object) -> list[dict[str, Any]]:
    return [_a(dict, each) for each in _a(list, value)]


def _counts(row: dict[str, Any], *keys: str) -> list[int]:
    return [_count(row[key]) for key in keys]


def _count_if_any(value: object) -> int | None:
    return None if value is None else _count(value)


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
