"""The layouts worth trying on a Ruby, likeliest first."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from rbsample import __version__
from rbsample.ruby.attach.candidates import FORCED, Candidate
from rbsample.ruby.attach.partial import without
from rbsample.target.elf.binary import Binary
from rubystructs.catalog import PROVISIONAL, missing_fields, nearest_declarations, nearest_layout, series_of
from rubystructs.derive import HEAP, NoLayout, derive_layout
from rubystructs.features import LANDMARKS, essential
from rubystructs.heap import heap_layout
from rubystructs.layout import Layout
from rubystructs.macros import Series
from rubystructs.structs import Declarations

Progress = Callable[[str], None]

_declared: dict[object, Declarations | None] = {}  # failures too: each try takes seconds


class LayoutOption(NamedTuple):
    layout: Layout
    heap: Layout | None
    source: str
    is_a_guess: bool = False  # nothing says that it is this Ruby's, so no check may fail
    is_derived: bool = False
    missing: Sequence[str] = ()  # fields for want of which it must be refused


def layout_options(candidate: Candidate, may_be_booting: bool, progress: Progress) -> Iterator[LayoutOption]:
    """While a Ruby `may_be_booting`, a likely layout that fails is no reason to spend seconds on DWARF."""
    series = series_of(candidate.version)
    assert series
    nearest = nearest_layout(series)
    heap = heap_layout(nearest, candidate.version)
    is_forced = candidate.version_source == FORCED
    is_settled = nearest.series == series and series not in PROVISIONAL
    if is_settled:
        yield LayoutOption(nearest, heap, "built in", is_a_guess=is_forced)
    if candidate.binary and not is_forced:
        cache_file = _cache_file(candidate.binary.build_id)
        if cached := _load(cache_file):
            with suppress(NoLayout):
                yield derived_option(*derive_layouts(cached, candidate.version), "DWARF, cached by build id")
        if not (may_be_booting and (is_settled or cached)):
            key = candidate.binary.identity
            if key not in _declared:
                _declared[key] = _read_dwarf(series, candidate.binary, cache_file, progress)
            if declared := _declared[key]:
                yield derived_option(*derive_layouts(declared, candidate.version), "DWARF")
    if not is_settled:
        kind = "from a development snapshot" if nearest.series == series else "the nearest to this version"
        yield LayoutOption(nearest, heap, f"built in, {kind}", is_a_guess=True)


def derived_option(derived: Layout, heap: Layout | None, source: str) -> LayoutOption:
    """A compiler leaves unused enumerators and structs out of DWARF; the nearest layout's stand in."""
    nearest, missing = nearest_layout(derived.series), missing_fields(derived)
    layout = replace(
        derived.moved(dict.fromkeys(filter(derived.has, LANDMARKS))),
        sizes={**nearest.sizes, **derived.sizes},
        constants={**nearest.constants, **derived.constants},
    )
    return LayoutOption(without(layout, missing), heap, source, is_derived=True, missing=essential(missing))


def derive_layouts(declared: Declarations, version: str) -> tuple[Layout, Layout | None]:
    """The main one, and that of the heap."""
    series = series_of(version)
    assert series
    nearest, earlier = nearest_layout(series), nearest_declarations(series)
    heap = built_in = heap_layout(nearest, version)
    if built_in and (nearest.series != series or series in PROVISIONAL):
        try:
            heap = derive_layout(declared, series, HEAP, earlier)
            lost = frozenset(built_in.fields.keys() - heap.fields.keys())
            heap = replace(heap, constants={**built_in.constants, **heap.constants}, lost=lost)
        except NoLayout:
            heap = None
    return derive_layout(declared, series, earlier=earlier), heap


def _read_dwarf(
    series: Series, binary: Binary, cache_file: Path | None, progress: Progress
) -> Declarations | None:
    file = binary.open_debug_elf()
    if file is None:
        return None
    from rubystructs.dwarf import read_declarations

    progress("Deriving this Ruby's layout from its DWARF...")
    try:
        with file:
            declared = read_declarations(file)
        derive_layout(declared, series)
    except NoLayout as error:
        progress(f"No layout there: {error}.")
        return None
    if cache_file:
        _store(cache_file, declared)
    return declared


def _cache_file(build_id: str) -> Path | None:
    folder = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(folder, "rbsample", "layouts", f"{build_id}-{__version__}.json") if build_id else None


def _load(path: Path | None) -> Declarations | None:
    with suppress(OSError, ValueError, KeyError, TypeError, AttributeError):
        if path and path.is_file() and path.stat().st_uid == os.geteuid():
            return Declarations.from_json(path.read_text())
    return None


def _store(path: Path, declared: Declarations) -> None:
    with suppress(OSError):
        # Under `sudo -E` the home is the caller's, where root must leave nothing behind.
        if next(folder for folder in path.parents if folder.exists()).stat().st_uid == os.geteuid():
            path.parent.parent.mkdir(0o700, parents=True, exist_ok=True)
            path.parent.mkdir(exist_ok=True)
            draft = path.with_suffix(f".{os.getpid()}")
            with draft.open("x") as output:
                output.write(declared.to_json())
            draft.replace(path)
