"""Titled tables, for a terminal or a notebook."""

import html
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

# A long name wraps, so that it cannot push the figures out of sight.
WORDS, FIGURE = "text-align:left;overflow-wrap:anywhere", "text-align:right;white-space:nowrap"


@dataclass(frozen=True)
class Section:
    title: str
    rows: Sequence[Sequence[Any]]
    header: Sequence[str] = ()
    most: int = 40  # lines shown
    figures: bool = False  # the columns after those of names hold numbers
    names: int = 1

    @property
    def first_figure(self) -> float:
        return self.names if self.figures else math.inf

    def cells(self) -> list[list[str]]:
        shown = [list(map(printable, row)) for row in self.rows[: self.most]]
        if hidden := len(self.rows) - len(shown):
            shown.append([f"and {hidden:,} more", *[""] * (len(shown[0]) - 1)])
        return shown


class Findings(dict[str, Any]):
    """A plain dict, which shows as tables."""

    def __init__(self, values: dict[str, Any], sections: Callable[[Any], list[Section]]) -> None:
        super().__init__(values)
        self._sections = sections

    def __repr__(self) -> str:
        return as_text(self._sections(self))

    def _repr_html_(self) -> str:
        return as_html(self._sections(self))


def printable(value: Any) -> str:
    """On one line, and with nothing that could steer a terminal."""
    return "".join(c if c.isprintable() else " " for c in str(value))


def as_text(sections: Sequence[Section]) -> str:
    parts = []
    for section in sections:
        rows = [list(section.header), *section.cells()] if section.header else section.cells()
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ("  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in rows)
        parts.append("\n  ".join([section.title, *lines]))
    return "\n\n".join(parts) + "\n"


def as_html(sections: Sequence[Section]) -> str:
    """Side by side where there is room. The classes stop Jupyter reading $…$ as mathematics."""
    layout = "display:flex;flex-wrap:wrap;gap:0 2.5em;align-items:flex-start"
    tables = "\n".join(map(html_table, sections))
    return f'<div class="tex2jax_ignore mathjax_ignore" style="{layout}">{tables}</div>'


def html_table(section: Section) -> str:
    def line(cells: Sequence[str], tag: str) -> str:
        inner = (
            f'<{tag} style="{FIGURE if place >= section.first_figure else WORDS}">'
            f"{html.escape(printable(cell))}</{tag}>"
            for place, cell in enumerate(cells)
        )
        return f"<tr>{''.join(inner)}</tr>" if cells else ""

    return (
        f"<section><h4>{html.escape(section.title)}</h4><table>{line(section.header, 'th')}"
        f"{''.join(line(row, 'td') for row in section.cells())}</table></section>"
    )
