"""The strings, functions, frames and stacks that all threads share."""

from collections.abc import Iterator
from itertools import chain, islice

from rbsample.formats.palette import LABELS
from rbsample.profile.analysis.names import display_name, file_of
from rbsample.profile.analysis.origins import Origin, origin_of
from rbsample.profile.analysis.tables import Grouping
from rbsample.profile.frames import Frame, Kind
from rbsample.profile.stacks import Stacks

_COLOURS = {
    Origin.GROUP: "grey",  # the profiler's default category is the first grey one
    Origin.APP: "orange",
    Origin.GEM: "lightblue",
    Origin.STDLIB: "green",
    Origin.C: "yellow",
    Origin.NATIVE: "purple",
    Origin.GC: "red",
    Origin.MARKER: "darkgray",
}
CATEGORY_OF = {origin: index for index, origin in enumerate(_COLOURS)}
IDLE_CATEGORY = len(_COLOURS)
CATEGORIES = [
    {"name": name, "color": colour, "subcategories": ["Other"]}
    for name, colour in [
        *((LABELS[origin], colour) for origin, colour in _COLOURS.items()),
        ("Idle", "transparent"),
    ]
]

_IDLE = Frame("(idle)", kind=Kind.GROUP)


class SharedTables:
    """Stack `n` of the profile is stack `n` here. The empty stack, which no run has, stands for idleness."""

    def __init__(self, stacks: Stacks) -> None:
        self._stacks = stacks
        self._strings: dict[str, int] = {}

    def string(self, text: str) -> int:
        return self._strings.setdefault(text, len(self._strings))

    def as_json(self) -> dict[str, object]:
        stacks = self._stacks
        grouping = Grouping(stacks)
        function_of = [*grouping.numbers(), len(grouping.frames)]
        frames, functions = [*stacks.frames, _IDLE], [*grouping.frames, _IDLE]
        sources = {path: index for index, path in enumerate({file_of(f): 0 for f in functions if file_of(f)})}
        return {
            "stackTable": {
                "frame": chain([len(stacks.frames)], islice(stacks.leaves, 1, None)),
                "prefix": (parent or None for parent in stacks.parents),
                "length": len(stacks),
            },
            "frameTable": table(
                len(frames),
                func=function_of,
                line=[frame.line if frame.line > 0 else None for frame in frames],
                category=[*(CATEGORY_OF[origin_of(frame)] for frame in stacks.frames), IDLE_CATEGORY],
                subcategory=0,
                address=-1,
                inlineDepth=0,
                nativeSymbol=None,
                innerWindowID=None,
                column=None,
            ),
            "funcTable": table(
                len(functions),
                name=[self.string(display_name(function)) for function in functions],
                source=[sources.get(file_of(function)) for function in functions],
                lineNumber=[function.line if function.line > 0 else None for function in functions],
                isJS=[function.kind is Kind.RUBY for function in functions],
                relevantForJS=False,
                resource=-1,
                columnNumber=None,
            ),
            "sources": table(len(sources), filename=list(map(self.string, sources)), uuid=None),
            "resourceTable": table(0, lib=None, name=None, host=None, type=None),
            "nativeSymbols": table(0, libIndex=None, address=None, name=None, functionSize=None),
            "stringArray": self._all_strings(),
        }

    def _all_strings(self) -> Iterator[str]:
        yield from self._strings  # not before they are written


def table(length: int, **columns: object) -> dict[str, object]:
    """A table by column. A value that is no list fills its column."""
    filled = {name: each if isinstance(each, list) else [each] * length for name, each in columns.items()}
    return {**filled, "length": length}
