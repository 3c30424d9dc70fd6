"""The layouts worth trying on a Ruby, likeliest first."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from rbsample import __version__
from rbsample.ruby.attach.candidates import FORCED, Candidate
from rbsample.target.elf.binary import Binary
from rubystructs.catalog import PROVISIONAL, missing_fields, nearest_layout, series_of
from rubystructs.layout import Layout
from rubystructs.macros import Series

Progress = Callable[[str], None]

_derived: dict[object, Layout | None] = {}  # failures too: each try takes seconds


class LayoutOption(NamedTuple):
    layout: Layout
    source: str
    is_a_guess: bool = False  # nothing says that it is this Ruby's, so no check may fail
    is_derived: bool = False
    missing: Sequence[str] = ()  # fields for want of which it must be refused


def layout_options(candidate: Candidate, may_be_booting: bool, progress: Progress) -> Iterator[LayoutOption]:
    """While a Ruby `may_be_booting`, a likely layout that fails is no reason to spend seconds on DWARF."""
    series = series_of(candidate.version)
    assert series
    nearest = nearest_layout(series)
    is_forced = candidate.version_source == FORCED
    is_settled = nearest.series == series and series not in PROVISIONAL
    if is_settled:
        yield LayoutOption(nearest, "built in", is_a_guess=is_forced)
    if candidate.binary and not is_forced:
        cache_file = _cache_file(series, candidate.binary.build_id)
        if cached := _load(cache_file):
            yield _derived_option(cached, nearest, "DWARF, cached by build id")
        if not (may_be_booting and (is_settled or cached)):
            key = (candidate.binary.identity, series)
            if key not in _derived:
                _derived[key] = _derive(series, candidate.binary, cache_file, progress)
            if derived := _derived[key]:
                yield _derived_option(derived, nearest, "DWARF")
    if not is_settled:
        kind = "from a development snapshot" if nearest.series == series else "the nearest to this version"
        yield LayoutOption(nearest, f"built in, {kind}", is_a_guess=True)


def _derive(series: Series, binary: Binary, cache_file: Path | None, progress: Progress) -> Layout | None:
    file = binary.open_debug_elf()
    if file is None:
        return None
    from rubystructs.dwarf import NoLayout, derive_layout

    progress("Deriving this Ruby's layout from its DWARF...")
    try:
        with file:
            layout = derive_layout(file, series)
    except NoLayout as error:
        progress(f"No layout there: {error}.")
        return None
    if missing := missing_fields(layout):
        progress(f"That layout is refused: it lacks {', '.join(missing)}.")
    elif cache_file:
        _store(cache_file, layout)
    return layout


def _derived_option(derived: Layout, nearest: Layout, source: str) -> LayoutOption:
    """A compiler leaves unused enumerators out of DWARF; the nearest layout's stand in for them."""
    layout = replace(derived, constants={**nearest.constants, **derived.constants})
    return LayoutOption(layout, source, is_derived=True, missing=missing_fields(derived))


def _cache_file(series: Series, build_id: str) -> Path | None:
    folder = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    name = "{}-{}.{}-{}.json".format(build_id, *series, __version__)
    return Path(folder, "rbsample", "layouts", name) if build_id else None


def _load(path: Path | None) -> Layout | None:
    with suppress(OSError, ValueError, KeyError, TypeError, AttributeError):
        if path and path.is_file() and path.stat().st_uid == os.geteuid():
            layout = Layout.from_json(path.read_text())
            return None if missing_fields(layout) else layout
    return None


def _store(path: Path, layout: Layout) -> None:
    with suppress(OSError):
        # Under `sudo -E` the home is the caller's, where root must leave nothing behind.
        if next(folder for folder in path.parents if folder.exists()).stat().st_uid == os.geteuid():
            path.parent.mkdir(parents=True, exist_ok=True)
            draft = path.with_suffix(f".{os.getpid()}")
            with draft.open("x") as output:
                output.write(layout.to_json())
            draft.replace(path)
