"""The layouts worth trying on a Ruby, likeliest first."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from rbsample import __version__
from rbsample.target.binary import Binary
from rubystructs.catalog import nearest_layout
from rubystructs.layout import Layout
from rubystructs.macros import Series


def candidate_layouts(
    series: Series, binary: Binary | None, progress: Callable[[str], None]
) -> Iterator[tuple[Layout, str]]:
    """Each with a phrase for where it is from. Pass no `binary` to rule out its DWARF."""
    nearest = nearest_layout(series)
    if nearest.series == series:
        yield nearest, "built in"
    if binary and (derived := _from_dwarf(series, binary, nearest, progress)):
        yield derived
    if nearest.series != series:
        yield nearest, "built in, the nearest to this version"


def _from_dwarf(
    series: Series, binary: Binary, nearest: Layout, progress: Callable[[str], None]
) -> tuple[Layout, str] | None:
    cached = _cache_file(series, binary.build_id)
    with suppress(OSError, ValueError, KeyError, TypeError):
        if cached and cached.stat().st_uid == os.geteuid():
            return _like(nearest, Layout.from_json(cached.read_text())), "DWARF, cached by build id"
    file = binary.open_debug_elf()
    if file is None:
        return None
    from rubystructs.dwarf import NoLayout, derive_layout

    progress("Deriving this Ruby's layout from its DWARF...")
    try:
        with file:
            layout = _like(nearest, derive_layout(file, series))
    except NoLayout as error:
        progress(f"No layout there: {error}.")
        return None
    if cached:
        with suppress(OSError):
            cached.parent.mkdir(parents=True, exist_ok=True)
            draft = cached.with_suffix(f".{os.getpid()}")
            with draft.open("x") as output:
                output.write(layout.to_json())
            draft.replace(cached)
    return layout, "DWARF"


def _like(nearest: Layout, derived: Layout) -> Layout:
    """A compiler leaves unused enumerators out of DWARF; the nearest layout's stand in for them."""
    return Layout(derived.series, derived.fields, derived.sizes, {**nearest.constants, **derived.constants})


def _cache_file(series: Series, build_id: str) -> Path | None:
    if not re.fullmatch("[0-9a-f]{8,128}", build_id):
        return None
    folder = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(folder, "rbsample", "layouts", "{}-{}.{}-{}.json".format(build_id, *series, __version__))
