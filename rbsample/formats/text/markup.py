"""Pieces of Markdown. The target's text goes in code spans, where no renderer finds markup or links."""

import re
from collections.abc import Iterable, Sequence

from rbsample.formats.wording import shortened

_LONGEST = 160


def code(text: str, longest: int = _LONGEST) -> str:
    """`text`, whose control characters have been escaped, as a code span."""
    text = shortened(text.strip(), longest)
    if "`" not in text:
        return f"`{text}`" if text else ""
    fence = "`" * (max(map(len, re.findall("`+", text))) + 1)
    return f"{fence} {text} {fence}"


def table(headings: Sequence[str], alignment: str, rows: Iterable[Sequence[str]]) -> list[str]:
    """`alignment` has a < or a > for each column."""
    rule = ["---:" if side == ">" else "---" for side in alignment]
    return [
        "| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |" for row in (headings, rule, *rows)
    ]


def section(title: str, lines: Sequence[str]) -> list[str]:
    return ["", f"## {title}", "", *lines] if lines else []
