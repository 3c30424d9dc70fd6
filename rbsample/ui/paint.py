"""Lines of styled text, turned into what a terminal understands.

A line is a list of spans, never markup, so no name can style itself. rich's Table is not used because
laying one out takes longer than a tick.
"""

from typing import IO

from rich.cells import cell_len, set_cell_size
from rich.color import ColorSystem
from rich.console import Console
from rich.style import Style

Span = tuple[str, str]  # text, and a style as rich spells it
Line = list[Span]


class Painter:
    def __init__(self, stream: IO[str]) -> None:
        console = Console(file=stream)
        self.is_terminal = stream.isatty() and not console.is_dumb_terminal
        self._no_color = console.no_color

    def paint(self, line: Line, width: int | None = None) -> str:
        """`line` with escape sequences where the stream takes them, cut to `width` cells."""
        painted = []
        for text, style_name in line:
            if width is not None:
                text = text if cell_len(text) <= width else set_cell_size(text, width)
                width -= cell_len(text)
            if self.is_terminal and style_name:
                style = Style.parse(style_name)
                if self._no_color:
                    style = style.without_color + Style(reverse=bool(style.bgcolor))
                text = style.render(text, color_system=ColorSystem.STANDARD)
            painted.append(text)
        return "".join(painted)


def width_of(line: Line) -> int:
    return sum(cell_len(text) for text, _ in line)


def filled(line: Line, width: int, style: str) -> Line:
    """`line` as a bar of one style, `width` cells long."""
    return [(set_cell_size("".join(text for text, _ in line), width), style)]


def cut_end(text: str, width: int) -> str:
    """`text` in exactly `width` cells, its end left out if need be."""
    if cell_len(text) <= width or width <= 0:
        return set_cell_size(text, max(width, 0))
    return set_cell_size(text, width - 1) + "…"


def cut_middle(text: str, width: int, kept_start: int) -> str:
    """`text` in exactly `width` cells, with what follows its first `kept_start` cells left out if need be."""
    if cell_len(text) <= width or width <= kept_start + 1:
        return cut_end(text, width)
    end = set_cell_size(text[::-1], width - kept_start - 1)[::-1]
    return f"{set_cell_size(text, kept_start)}…{end}"


def clock(ns: int) -> str:
    minutes, seconds = divmod(round(ns / 1e9), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}" if minutes >= 60 else f"{minutes}:{seconds:02}"
