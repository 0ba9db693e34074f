"""Reading labels from arrays, mappings, data frames and typed-up sheets."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from snugfit_storage.classes import MAX_CLASSES, WHOLE, Classes, Labels, canonical
from snugfit_storage.errors import SnugfitError
from snugfit_storage.formulas import unescaped
from snugfit_storage.readers.columns import BLOCK_ROWS, ArrayColumn, as_text, cell_text, take
from snugfit_storage.readers.containers import column_at
from snugfit_storage.readers.files import reading
from snugfit_storage.readers.formats import root_node
from snugfit_storage.readers.nodes import listed
from snugfit_storage.readers.objects import column_of_object, is_a, table_of_object
from snugfit_storage.readers.opening import locate
from snugfit_storage.readers.tables.frames import Frame, is_plain_range
from snugfit_storage.readers.tables.roles import LABEL_NAMES
from snugfit_storage.readers.tables.spelling import plain, plain_number
from snugfit_storage.readers.tables.table import (
    TEXT,
    Block,
    Cells,
    Table,
    Texts,
    rows_from,
    texts_of,
)
from snugfit_storage.source import Column

__all__ = ["MAX_CLASSES", "Labels", "read_labels"]

NAME = "the labels"
GROUPED = re.compile(r"[1-9]\d{0,2}([,. ]\d{3})+")


class Entry(NamedTuple):
    """One labelled line of a sheet, which names its row, its id or both."""

    row: str
    id: str
    code: int
    place: str


def read_labels(
    labels: Any,
    *,
    rows: int,
    ids: Column | None = None,
    unlabeled: Sequence[Any] = (),
    known_classes: Sequence[Any] = (),
) -> Labels:
    """Labels for data with that many rows and those ids. Memory follows the labelled rows."""
    classes = partial(Classes, unlabeled=unlabeled, known=known_classes)
    if isinstance(labels, Labels):  # those of another run
        labels = {
            row: labels.classes[code]
            for row, code in zip(labels.rows.tolist(), labels.codes.tolist(), strict=True)
        }
    if stored := locate(labels):
        if stored.kind == "libsvm":
            raise SnugfitError(f"{stored.name} is LIBSVM text. As DATA it brings its own labels.")
        with reading(stored.name):
            if (root := root_node(stored.location, stored.kind)) is None:
                table = stored.table({"row", "id", "y", *LABEL_NAMES}, sheet=True)
                return _from_table(table, stored.member, rows, ids, classes(table.name))
            column: Column = column_at(root, stored.member)
    elif isinstance(labels, Mapping):
        found = classes(NAME)
        return _from_entries(list(_mapping_entries(labels.items(), found)), rows, ids, found)
    elif is_a(labels, "pandas", "Series") and (key := _index_meaning(labels, rows, ids)):
        frame = labels.rename("label").rename_axis(key).to_frame()
        table = Frame(frame if key == "id" else frame.reset_index())
        table.name = NAME
        return _from_table(table, [], rows, ids, classes(NAME))
    elif hasattr(labels, "columns") and (sheet := table_of_object(labels)):
        return _from_table(sheet, [], rows, ids, classes(sheet.name))
    elif callable(getattr(type(labels), "read", None)):
        column = labels
    else:
        column = column_of_object(NAME, labels)
    found = classes(getattr(column, "name", NAME))
    _require_length(found.name, len(column), rows)
    blocks = (Block([cells], rows_from(found.name, start)) for start, cells in _cells(column))
    return _one_per_row(blocks, rows, found)


def _cells(column: Column) -> Iterator[tuple[int, np.ndarray]]:
    # Whole chunks at a time, since reading less of one takes the same memory and time.
    chunk = column.values.chunk_rows if isinstance(column, ArrayColumn) else 1
    step = max(chunk, BLOCK_ROWS - BLOCK_ROWS % chunk)
    for start in range(0, len(column), step):
        band = np.asarray(column.read(start, min(len(column), start + step)))
        for first in range(0, len(band), BLOCK_ROWS):
            yield start + first, band[first : first + BLOCK_ROWS]


def _index_meaning(series: Any, rows: int, ids: Column | None) -> str | None:
    """Whether the index of a Series holds each entry's "id" or "row", or says nothing new."""
    index, whole = series.index, len(series) == rows
    if ids is not None and not is_plain_range(index):
        same = whole and all(
            (as_text(index[start : start + len(own)].to_numpy(object)) == own).all()
            for start, own in _cells(ids)
        )
        return None if same else "id"
    if index.dtype.kind not in "iu":
        return None
    if not whole:
        return None if is_plain_range(index) else "row"
    if _is_shuffled_range(index.to_numpy() if ids is None else ids.read(0, min(rows, 1000)), rows):
        raise SnugfitError(
            "The labels and the rows of data have the same index in different orders. To match "
            "by position pass labels.to_numpy(), and by index labels.loc[data.index]."
        )
    return None


def _is_shuffled_range(keys: np.ndarray, rows: int) -> bool:
    if keys.dtype == object and not all(key.isdecimal() and len(key) < 18 for key in keys):
        return False
    numbers = keys.astype(np.int64)
    inside = numbers.min() >= 0 and numbers.max() < rows and len(set(numbers)) == len(numbers)
    return bool(inside and (np.diff(numbers) < 0).any())


def _require_length(name: str, length: int, rows: int) -> None:
    if length != rows:
        raise SnugfitError(
            f"There are {length:,} entries in {name}, but {rows:,} rows of data. Give one entry "
            "per row, with -1 for unlabelled rows, or a CSV with the columns row,label."
        )


def _codes(cells: Cells, place: Callable[[int], str], classes: Classes) -> np.ndarray:
    if isinstance(cells, np.ndarray) and cells.dtype.kind not in "biuf":
        cells = Texts.of(map(cell_text, cells.tolist()))
    keys = cells.codes if isinstance(cells, Texts) else cells
    distinct, firsts, inverse = np.unique(keys, return_index=True, return_inverse=True)
    values = (
        [unescaped(cells.distinct[k]) for k in distinct] if isinstance(cells, Texts) else distinct
    )
    codes = map(classes.code, values, (partial(place, first) for first in firsts))
    return np.array(list(codes), np.int32)[inverse]


def _one_per_row(blocks: Iterable[Block], count: int, classes: Classes) -> Labels:
    rows, codes, first = [np.empty(0, np.int64)], [np.empty(0, np.int32)], 0
    for block in blocks:
        found = _codes(block.cells[0], block.place, classes)
        rows.append(first + np.flatnonzero(found >= 0))
        codes.append(found[found >= 0])
        first += block.rows
    _require_length(classes.name, first, count)
    return classes.labels(np.concatenate(rows), np.concatenate(codes))


def _from_table(
    table: Table, member: list[str], count: int, ids: Column | None, classes: Classes
) -> Labels:
    own = [name for name in table.names if name != table.index]
    label = table.column("/".join(member)) if member else table.find("label")
    label = label or (own[0] if len(own) == 1 else None)
    row, key = table.find("row"), table.find("id") or table.index
    if not (row or key) and len(own) == 2 and label == own[1] and not member:
        row, key = (
            (own[0], None) if own[0].startswith("Unnamed") and ids is None else (None, own[0])
        )
    if label is None or label in (row, key) or (len(own) > 1 and not (row or key or member)):
        raise SnugfitError(
            f"{table.name} needs a header with the columns row,label or id,label. "
            f"It has {listed(table.names)}."
        )
    if member or not (row or (key and (key != table.index or ids is not None))):
        return _one_per_row(table.blocks({label: TEXT}, 0), count, classes)
    entries = []
    names = [name for name in (label, row, key) if name]
    for block in table.blocks(dict.fromkeys(names, TEXT), 0):
        cells = dict(zip(names, block.cells, strict=True))
        codes = _codes(cells[label], block.place, classes)
        rows, keys = (texts_of(cells[name]) if name else [""] * len(codes) for name in (row, key))
        entries += [
            Entry(plain(rows[i]), canonical(unescaped(keys[i])), codes[i], block.place(i))
            for i in np.flatnonzero(codes >= 0).tolist()
        ]
    return _from_entries(entries, count, ids, classes)


def _mapping_entries(items: Iterable[tuple[Any, Any]], classes: Classes) -> Iterator[Entry]:
    for key, value in items:
        place = f"{NAME}, key {cell_text(key)}"
        if (code := classes.code(value, partial(str, place))) >= 0:
            row, name = ("", key) if isinstance(key, str) else (key, "")
            yield Entry(canonical(row), canonical(name), code, place)


def _from_entries(entries: list[Entry], count: int, ids: Column | None, classes: Classes) -> Labels:
    by_id = _rows_of_ids([entry for entry in entries if not entry.row], ids)
    rows = [_row_number(entry, count) if entry.row else by_id[entry.id] for entry in entries]
    if ids is not None and (both := [i for i, e in enumerate(entries) if e.row and e.id]):
        for i, actual in zip(both, take(ids, np.array(rows)[both]), strict=True):
            if not _same_id(entries[i].id, canonical(actual)):
                raise SnugfitError(
                    f"{entries[i].place}: row {rows[i]} has the id '{actual}', not "
                    f"'{entries[i].id}'. Delete whichever of the two columns is out of date."
                )
    chosen: dict[int, Entry] = {}
    names = list(classes.codes)
    for row, entry in zip(rows, entries, strict=True):
        if (earlier := chosen.setdefault(row, entry)).code != entry.code:
            what = f"row {row}" if entry.row else f"id '{entry.id}'"
            raise SnugfitError(
                f"{entry.place}: {what} is labelled '{names[entry.code]}', but "
                f"'{names[earlier.code]}' at {earlier.place.rpartition(', ')[2]}. Keep one."
            )
    ordered = sorted(chosen)
    codes = np.array([chosen[row].code for row in ordered], np.int32)
    return classes.labels(np.array(ordered, np.int64), codes)


def _row_number(entry: Entry, count: int) -> int:
    if re.fullmatch(r"[1-9]\d{0,2}[.,]000", entry.row):
        raise SnugfitError(
            f"{entry.place}: the row '{entry.row}' may have decimals or a thousands separator. "
            "Write row numbers as bare digits."
        )
    row = re.sub(r"\D", "", entry.row) if GROUPED.fullmatch(entry.row) else canonical(entry.row)
    if not WHOLE.fullmatch(row) or not 0 <= int(row) < count:
        raise SnugfitError(
            f"{entry.place}: '{entry.row}' is not a row of the data. "
            f"Rows are whole numbers from 0 to {count - 1}."
        )
    return int(row)


def _same_id(typed: str, actual: str) -> bool:
    """Spreadsheets drop the leading zeros of ids that look like numbers, and round long ones."""
    first, second = plain_number(typed, "."), plain_number(actual, ".")
    if typed == actual or first is None or second is None:
        return typed == actual
    return math.isclose(first, second, rel_tol=1e-5 if "e" in typed.lower() else 1e-14)


def _rows_of_ids(entries: list[Entry], ids: Column | None) -> dict[str, int]:
    if not entries:
        return {}
    if blank := next((entry for entry in entries if not entry.id), None):
        raise SnugfitError(
            f"{blank.place}: a label with no row or id. Add one, or delete the line."
        )
    if ids is None:
        raise SnugfitError(
            f"{entries[0].place} names the id '{entries[0].id}', but the data has no ids. "
            "Pass --id-column, or give row numbers in a column named row."
        )
    wanted = {entry.id: entry for entry in entries}
    rows: dict[str, int] = {}
    for start, block in _cells(ids):
        for row, name in enumerate(map(canonical, block), start):
            if name in wanted and rows.setdefault(name, row) != row:
                raise SnugfitError(
                    f"{wanted[name].place}: rows {rows[name]} and {row} of the data share the id "
                    f"'{name}'. Label them by row number, or make the ids unique."
                )
    if unknown := [entry for entry in entries if entry.id not in rows]:
        raise SnugfitError(
            f"{unknown[0].place}: the data has no id '{unknown[0].id}'. Its ids look like "
            f"{listed(ids.read(0, min(3, len(ids))))}. Mend it, or delete the line."
        )
    return rows
