"""What all of `top`'s lists share: a cursor that stays on its row while the rows change order."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from typing import Generic, NamedTuple, Protocol, TypeVar

from rbsample.profile.analysis.names import name_and_place
from rbsample.profile.frames import Frame
from rbsample.ui.paint import Line, filled
from rbsample.ui.top.figures import Figures

HEADING_STYLE = "black on green"
CURSOR_STYLE = "black on cyan"


class Context(NamedTuple):
    """What a list's rows are made from."""

    figures: Figures
    filter: str
    by_total: bool

    def admits(self, text: str) -> bool:
        """Whether `text` holds every word of the filter, in any case."""
        return all(word in text.casefold() for word in self.filter.casefold().split())

    def admits_frame(self, frame: Frame) -> bool:
        return not self.filter or self.admits(name_and_place(frame))


class Keyed(Protocol):
    @property
    def key(self) -> Hashable: ...


Item = TypeVar("Item", bound=Keyed)


class View(ABC, Generic[Item]):
    empty_text = "No samples."

    def __init__(self) -> None:
        self.filter = ""
        self.items: Sequence[Item] = ()
        self.cursor = 0
        self.top = 0
        self._followed: Hashable = None  # until a row is chosen, the cursor keeps its place instead
        self._page = 1

    @abstractmethod
    def find_items(self, context: Context) -> Sequence[Item]: ...

    @abstractmethod
    def heading(self, context: Context, width: int) -> Line: ...

    @abstractmethod
    def lines(self, items: Sequence[Item], context: Context, width: int) -> list[Line]: ...

    def detail(self) -> str:
        """The row at the cursor, uncut."""
        return ""

    @property
    def current(self) -> Item | None:
        return self.items[self.cursor] if self.items else None

    def refresh(self, context: Context) -> None:
        self.items = self.find_items(context)
        if self._followed is not None:
            found = (index for index, item in enumerate(self.items) if item.key == self._followed)
            self.cursor = next(found, self.cursor)
        self.cursor = max(0, min(self.cursor, len(self.items) - 1))

    def rewind(self) -> None:
        self.cursor, self._followed = 0, None

    def go_to(self, index: int) -> None:
        if self.items:
            self.cursor = max(0, min(index, len(self.items) - 1))
            self._followed = self.items[self.cursor].key

    def move(self, key: str) -> bool:
        """Act on `key`, if it is one that moves the cursor."""
        page, everything = self._page, len(self.items)
        steps = {"up": -1, "k": -1, "down": 1, "j": 1, "page-up": -page, "page-down": page, "end": everything}
        if key in steps:
            self.go_to(self.cursor + steps[key])
        elif key == "home":
            self.rewind()
        return key in steps or key == "home"

    def draw(self, context: Context, width: int, height: int) -> list[Line]:
        self._page = page = max(1, height - 1)
        self.top = max(0, min(self.top, self.cursor, len(self.items) - page), self.cursor - page + 1)
        lines = self.lines(self.items[self.top : self.top + page], context, width)
        if lines:
            lines[self.cursor - self.top] = filled(lines[self.cursor - self.top], width, CURSOR_STYLE)
        else:
            lines = [[], [(f"  {'Nothing matches the filter.' if self.filter else self.empty_text}", "dim")]]
        return [filled(self.heading(context, width), width, HEADING_STYLE), *lines]
