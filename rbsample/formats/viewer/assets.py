"""The scripts and style sheets that go into each kind of file."""

from importlib.resources import files
from typing import NamedTuple


class Bundle(NamedTuple):
    scripts: tuple[str, ...]  # joined into one scope; each may use those before it
    styles: tuple[str, ...]

    def script(self) -> str:
        return "\n".join(read(f"{name}.js") for name in self.scripts)

    def style(self) -> str:
        return "\n".join(read(f"{name}.css") for name in self.styles)


def read(path: str) -> str:
    return files("rbsample.formats.viewer").joinpath(path).read_text("utf-8")


_VIEWER = (
    "flame/dom",
    "flame/address",
    "flame/pattern",
    "flame/query",
    "flame/search",
    "flame/layout",
    "flame/listing",
    "flame/viewer",
)
_PANES = ("trees", "table", "panes", "costs", "operations", "waits")
_PAGE = ("profile", "totals", *_PANES, "findings", "tracks", "timeline", "main")

SVG = Bundle((*_VIEWER, "flame/standalone"), ("flame/viewer", "flame/standalone"))
REPORT = Bundle((*_VIEWER, *(f"report/{name}" for name in _PAGE)), ("flame/viewer", "report/style"))
