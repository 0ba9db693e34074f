"""Results go to stdout as Markdown, and progress to stderr."""

import sys
from collections.abc import Iterable, Sequence


def print_table(caption: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """The first column names the row, and the others hold figures."""
    print(f"{caption}\n")
    for cells in (header, ["---", *["---:"] * (len(header) - 1)], *rows):
        print("| " + " | ".join(map(str, cells)) + " |")
    print(flush=True)


def progress(text: str) -> None:
    print(text, file=sys.stderr, flush=True)
