"""The layouts that ship with rbsample, one generated file a series."""

import re
from importlib.resources import files
from pathlib import Path
from typing import cast

from rubystructs.layout import Layout
from rubystructs.macros import Series
from rubystructs.structs import Declarations

FOLDER = cast(Path, files("rubystructs") / "layouts")  # in the single executable, a zipfile.Path
DECLARATIONS_FOLDER = FOLDER / "declarations"

# Generated from a development snapshot, so a release may differ in ways that no check at attach would notice.
PROVISIONAL: set[Series] = {(4, 1)}


def series_of(version: str) -> Series | None:
    """(3, 4) for "3.4", "3.4.8" or "3.4.0-preview1"; None for what is no version."""
    match = re.fullmatch(r"(\d{1,2})\.(\d{1,2})(\.\d{1,3}([-.]?[a-z]\w{0,15})?)?", version, re.ASCII)
    return (int(match[1]), int(match[2])) if match else None


def known_series() -> list[Series]:
    return sorted(series for path in FOLDER.glob("*.json") if (series := series_of(path.stem)))


def nearest_layout(series: Series) -> Layout:
    """The layout of `series`, or else of the last one before it, or else the oldest."""
    known = known_series()
    major, minor = max((candidate for candidate in known if candidate <= series), default=known[0])
    return Layout.from_json((FOLDER / f"{major}.{minor}.json").read_text())


def nearest_declarations(series: Series) -> Declarations | None:
    """Those that the nearest layout was made from. They are kept only for the last series."""
    path = DECLARATIONS_FOLDER / f"{nearest_layout(series).name}.json"
    return Declarations.from_json(path.read_text()) if path.exists() else None


def missing_fields(derived: Layout) -> list[str]:
    """Those of the nearest built-in layout that `derived` lacks, as Ruby has removed or renamed them."""
    return [name for name in nearest_layout(derived.series).fields if not derived.has(name)]
