"""What a person sees of a row: its text, image or columns, and the model's guesses."""

from collections.abc import Callable, Iterator
from typing import Any, TypedDict

import numpy as np

from snugfit.commands.shown_columns import shown_columns
from snugfit.labelling.pictures import picture
from snugfit.options.declaring import as_list
from snugfit.stored_run import StoredRun
from snugfit_storage.errors import SnugfitError
from snugfit_storage.inputs.columns import cell_text

GUESSES = 9
LONGEST_TEXT = 20_000
MOST_PARTS = 200

Viewer = Callable[[np.ndarray], list[Any]]  # from rows to what is shown of each


class Card(TypedDict):
    row: int
    title: str
    parts: list[dict[str, Any]]  # each has a `name`, and `text` or an `image`
    guesses: list[tuple[str, float]]  # the likeliest class first


def viewer(run: StoredRun, show: Any, data: Any) -> Viewer:
    """`show` is a function of the row number, an entry for each row, or names of columns."""
    if callable(show):
        return lambda rows: [show(row) for row in rows.tolist()]
    if show is not None and not isinstance(show, str) and not _are_names(show, len(run)):
        _require_length("show", show, len(run))
        by_position = getattr(show, "iloc", show)
        return lambda rows: [by_position[row] for row in rows.tolist()]
    names = [str(name) for name in as_list(show)] or (run.column_names or [])[:MOST_PARTS]
    if not names or (data is None and not run.attributes.get("input")):
        raise SnugfitError(
            "Say what to show of a row: a function, as in show=lambda row: texts[row], or "
            "columns and the table that has them, as in show=['text'], data=table."
        )
    if hasattr(data, "shape"):
        _require_length("data", data, len(run))

    def cells(rows: np.ndarray) -> list[Any]:
        columns = shown_columns(run, data, names, rows)
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]

    return cells


def _are_names(show: Any, rows: int) -> bool:
    is_list = isinstance(show, list | tuple) or type(show).__name__ == "Index"
    return is_list and len(show) != rows and len(show) <= MOST_PARTS


def _require_length(name: str, entries: Any, rows: int) -> None:
    length = len(entries) if hasattr(entries, "__len__") else 1
    if length != rows:
        raise SnugfitError(
            f"{name} has {length:,} entries, but the run has {rows:,} rows. Give one for each "
            "row, in the same order."
        )


def make_cards(run: StoredRun, rows: np.ndarray, view: Viewer, guess: bool) -> list[Card]:
    titles = [f"Row {row}" for row in rows.tolist()]
    if (ids := run.ids) is not None:
        titles = [f"{title} · {name}" for title, name in zip(titles, ids[rows], strict=True)]
    guesses: list[list[tuple[str, float]]] = [[] for _ in rows]
    if guess and (classes := run.classes):
        guesses = [
            [(str(classes[code]), float(own[code])) for code in np.argsort(-own)[:GUESSES]]
            for own in run.probability[rows]
        ]
    return [
        Card(row=row, title=title, parts=list(parts_of(shown)), guesses=own)
        for row, title, shown, own in zip(rows.tolist(), titles, view(rows), guesses, strict=True)
    ]


def parts_of(shown: Any) -> Iterator[dict[str, Any]]:
    if hasattr(shown, "items"):  # a mapping, or a row of a data frame
        named = list(shown.items())
    elif isinstance(shown, tuple):
        named = list(zip(getattr(shown, "_fields", [""] * len(shown)), shown, strict=True))
    else:
        named = [("", shown)]
    for name, value in named[:MOST_PARTS]:
        yield {"name": _text(name)} | (picture(value) or {"text": _text(value)})


def _text(value: Any) -> str:
    text = cell_text(value).encode(errors="replace").decode()  # half a character cannot be sent
    return text if len(text) <= LONGEST_TEXT else f"{text[:LONGEST_TEXT]}…"
