"""The one rule that joins labels to rows.

Ids that both sides carry decide. Without them, row numbers do, and without those, position.
An index with no name may be any of the three: where those readings differ, it is refused.
Only a few numbers are kept of each entry. An error reads the entries again, to quote them.
"""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from snugfit_storage.errors import SnugfitError
from snugfit_storage.inputs.columns import as_text, column_blocks, take
from snugfit_storage.inputs.schema import listed
from snugfit_storage.inputs.source import Column
from snugfit_storage.inputs.tables.spelling import plain, plain_number
from snugfit_storage.inputs.tables.table import TEXT, Block, Table, Texts, texts_of
from snugfit_storage.labels.classes import Classes, canonical
from snugfit_storage.labels.labelled import Labels
from snugfit_storage.safe_text import unescaped

UNKNOWN, SHARED = -1, -2  # in place of a row: no row has that key, or several have


@dataclass(frozen=True)
class DataRows:
    """What tells the rows of the data apart."""

    count: int
    ids: Column | None
    index: Column | None = None  # a pandas index that is no plain count; it may be the ids
    first_of_lost_index: Sequence[str] | None = None  # where it had one that was not kept
    is_frame: bool = False


@dataclass(frozen=True)
class Sheet:
    """Labels in a table, and the columns that say whose they are."""

    table: Table
    label: str
    key: str | None = None  # ids, or an index
    row: str | None = None
    is_index: bool = False  # the key has no name
    is_column: bool = False  # it may be one entry per row
    is_array: bool = False  # where -1 is the custom for no label
    is_named_series: bool = False
    is_own_column: bool = False  # of the data's frame
    is_carried: bool = False  # from another run, whose rows may be gone


def find_rows(hashes: np.ndarray, keys: Column) -> np.ndarray:
    """The row whose key has each hash, or else UNKNOWN or SHARED."""
    wanted, inverse = np.unique(hashes, return_inverse=True)
    lowest, highest = np.full(len(wanted), len(keys)), np.full(len(wanted), UNKNOWN)
    for start, block in column_blocks(keys) if len(wanted) else ():
        held = hashes_of(as_text(block))
        places = np.searchsorted(wanted, held) % len(wanted)
        found = np.flatnonzero(wanted[places] == held)
        np.minimum.at(lowest, places[found], start + found)
        np.maximum.at(highest, places[found], start + found)
    return np.where(lowest < highest, SHARED, highest)[inverse]


def hashes_of(texts: np.ndarray) -> np.ndarray:
    return np.fromiter((hash(canonical(text)) for text in texts), np.int64, len(texts))


def _row_number(text: str) -> int:
    if not text.isdecimal():
        is_grouped = re.fullmatch(r"[1-9]\d{0,2}([,. ]\d{3})+", text := plain(text))
        if re.fullmatch(r"[1-9]\d{0,2}[.,]000", text):
            return UNKNOWN  # decimals, or thousands
        text = re.sub(r"\D", "", text) if is_grouped else canonical(re.sub(r",00?$", "", text))
    return int(text) if text.isdecimal() and len(text) < 18 else UNKNOWN


def _same_id(typed: str, actual: str) -> bool:
    """Spreadsheets drop the leading zeros of ids that look like numbers, and round long ones."""
    first, second = plain_number(typed), plain_number(actual)
    if first is None or second is None:
        return canonical(typed) == canonical(actual)
    return math.isclose(first, second, rel_tol=1e-5 if "e" in typed.lower() else 1e-14)


class Join:
    """The labelled entries of a sheet: where each stands, its class, and its key as numbers."""

    def __init__(self, sheet: Sheet, data: DataRows, classes: Classes) -> None:
        self.sheet, self.data, self.classes, self.length = sheet, data, classes, 0
        parts: list[Any] = [[np.empty(0, np.int64)] * 4]
        for start, block, texts in self._blocks():
            codes = self._codes(block)
            at = np.flatnonzero(codes >= 0)
            counted = texts(sheet.key if sheet.is_index else sheet.row, at)
            numbers = np.fromiter(map(_row_number, counted), np.int64, len(counted))
            parts.append([start + at, codes[at], hashes_of(texts(sheet.key, at)), numbers])
            self.length = start + block.rows
        found: list[np.ndarray] = [np.concatenate(part) for part in zip(*parts, strict=True)]
        self.positions, self.codes, self.hashes, self.numbers = found
        self.numbers[self.numbers >= data.count] = UNKNOWN
        self.is_whole = self.length == data.count

    def _blocks(self) -> Iterator[tuple[int, Block, Callable[[str | None, Any], np.ndarray]]]:
        sheet, start = self.sheet, 0
        wanted = dict.fromkeys(filter(None, (sheet.label, sheet.row, sheet.key)), TEXT)

        def texts(name: str | None, at: Any) -> np.ndarray:
            cells = texts_of(block.cells[list(wanted).index(name)])[at] if name else ()
            return np.fromiter(cells if self.classes.literal else map(unescaped, cells), object)

        for block in sheet.table.blocks(wanted, 0):
            yield start, block, texts
            start += block.rows

    def _codes(self, block: Block) -> np.ndarray:
        cells = block.cells[0]
        keys = cells.codes if isinstance(cells, Texts) else cells
        found, firsts, inverse, counts = np.unique(keys, True, True, True)
        values = np.array(cells.distinct, object)[found] if isinstance(cells, Texts) else found
        places = (partial(block.place, first) for first in firsts)
        codes = map(self.classes.code, values, counts, places, strict=True)
        return np.array(list(codes), np.int32)[inverse]

    def _quote(self, entry: Any, name: str | None = None) -> tuple[str, str]:
        """An entry's place, and its cell of a column."""
        position = self.positions[entry]
        start, block, texts = next(b for b in self._blocks() if position < b[0] + b[1].rows)
        return block.place(position - start), "".join(texts(name, [position - start]))

    def labels(self) -> Labels:
        sheet = self.sheet
        if sheet.key:
            rows, how = self._by_index() if sheet.is_index else self._by_id()
        else:
            rows, how = self._by_row() if sheet.row else self._by_position()
        order = np.argsort(rows, kind="stable")[np.count_nonzero(rows < 0) :]
        unmatched, rows, codes = len(rows) - len(order), rows[order], self.codes[order]
        repeated = np.diff(rows, prepend=UNKNOWN) == 0
        if (conflicting := repeated & (codes != np.roll(codes, 1))).any():
            at, names = conflicting.argmax(), list(self.classes.codes)
            (earlier, _), (place, key) = (self._quote(e, sheet.key) for e in order[at - 1 : at + 1])
            raise SnugfitError(
                f"{place}: {f'id {key!r}' if key else f'row {rows[at]}'} is labelled "
                f"'{names[codes[at]]}', but '{names[codes[at - 1]]}' at "
                f"{earlier.rpartition(', ')[2]}. Keep one."
            )
        rows, codes = rows[~repeated], codes[~repeated]
        labels = self.classes.labels(rows, codes, self.data.count, sheet.is_array, self._place_of)
        lacking = f"{unmatched:,} labels are of ids that the data lacks" if unmatched else ""
        join = "; ".join(filter(None, (how, lacking, labels.join, *sheet.table.notes)))
        return replace(labels, join=join, unmatched=unmatched)

    def _place_of(self, code: int) -> str:
        return self._quote(np.argmax(self.codes == code))[0]

    def _by_position(self) -> tuple[np.ndarray, str]:
        if not self.is_whole:
            raise SnugfitError(
                f"There are {self.length:,} entries in {self.classes.name}, but "
                f"{self.data.count:,} rows of data. Give one entry per row, with -1 for unlabelled "
                "rows, or a CSV with the columns row,label or id,label."
            )
        return self.positions, "by position"

    def _by_row(self) -> tuple[np.ndarray, str]:
        if len(bad := np.flatnonzero(self.numbers < 0)):
            place, text = self._quote(bad[0], self.sheet.row or self.sheet.key)
            raise SnugfitError(
                f"{place}: '{text}' is not a row of the data. Rows are whole numbers from 0 to "
                f"{self.data.count - 1}, with no thousands separator."
                if text.strip()
                else f"{place}: a label with no row or id. Add one, or delete the line."
            )
        return self.numbers, "by row number"

    def _found_in(self, keys: Column) -> np.ndarray:
        """Where a key is empty, mangled or shared, a row that agrees with it settles the matter."""
        rows = find_rows(self.hashes, keys)
        hints = self.numbers if self.sheet.row else np.where(self.is_whole, self.positions, UNKNOWN)
        unsure = np.flatnonzero((rows < 0) & (hints >= 0))
        for start, block, texts in self._blocks() if len(unsure) else ():
            entries = unsure[
                slice(*self.positions[unsure].searchsorted([start, start + block.rows]))
            ]
            typed = texts(self.sheet.key, self.positions[entries] - start)
            hinted = as_text(take(keys, hints[entries]))
            agree = np.fromiter(map(_same_id, typed, hinted, strict=True), bool)
            entries = entries[agree | ((typed == "") & bool(self.sheet.row))]
            rows[entries] = hints[entries]
        return rows

    def _by_id(self) -> tuple[np.ndarray, str]:
        sheet, ids = self.sheet, self.data.ids
        rows = np.full(len(self.codes), UNKNOWN) if ids is None else self._found_in(ids)
        if (rows == UNKNOWN).all():
            if sheet.row and ids is None and (self.numbers >= 0).all():
                return self._by_row()
            if sheet.is_column and self.is_whole:
                return self.positions, "by position, since no id is on both sides"
        may_lack = (sheet.is_carried or self.length > self.data.count) and (rows >= 0).any()
        self._refuse_unfound(rows == SHARED if may_lack else rows < 0, rows, ids)
        moved = np.count_nonzero((rows != self.numbers) & (self.numbers >= 0)) if sheet.row else 0
        return rows, "by id" + (f"; {moved:,} row numbers were out of date" if moved else "")

    def _refuse_unfound(self, unfound: np.ndarray, rows: np.ndarray, ids: Column | None) -> None:
        if not unfound.any():
            return
        place, key = self._quote(entry := int(unfound.argmax()), self.sheet.key)
        if not key.strip():
            raise SnugfitError(f"{place}: a label with no row or id. Add one, or delete the line.")
        if ids is None:
            raise SnugfitError(
                f"{place} names the id '{key}', but the data has no ids. "
                "Pass --id-column, or give row numbers in a column named row."
            )
        if rows[entry] == SHARED:
            raise SnugfitError(
                f"{place}: several rows of the data share the id '{key}'. "
                "Label them by row number, or make the ids unique."
            )
        raise SnugfitError(
            f"{place}: the data has no id '{key}'. Its ids look like "
            f"{listed(ids.read(0, min(3, len(ids))))}. Mend it, or delete the line."
        )

    def _by_index(self) -> tuple[np.ndarray, str]:
        sheet, data, lost = self.sheet, self.data, self.data.first_of_lost_index
        first = as_text(sheet.table.first_cells([key := str(sheet.key)])[key]).tolist()
        are_numbers = all(canonical(text).lstrip("-").isdecimal() for text in first)
        is_count = self.is_whole and np.array_equal(self.numbers, self.positions)
        if self.is_whole and lost and (is_count or first[: len(lost)] == list(lost)):
            return self._by_position()
        if lost and are_numbers:
            raise SnugfitError(
                "The labels seem to follow an index of the data that was not kept. Give them the "
                "data's ids as a named index, with set_index, or pass one entry per row."
            )
        how = "by row number" if data.index is None else "by the data's index"
        indexed = self.numbers if data.index is None else self._found_in(data.index)
        readings = {how: indexed} if (indexed >= 0).all() else {}
        # Where either index is a plain count, it may have been made anew and mean nothing.
        is_doubtful = self.is_whole and not sheet.is_own_column and (is_count or data.index is None)
        if readings and is_doubtful:
            readings = {"by position": self.positions} | readings
        follows_frame = readings and data.is_frame and sheet.is_named_series
        if data.ids is not None and data.ids is not data.index and not (is_count or follows_frame):
            if not (are_numbers or readings):
                return self._by_id()
            if ((rows := self._found_in(data.ids)) >= 0).all():
                readings["by id"] = rows
        if not readings:
            if data.index is not None and (indexed != UNKNOWN).any():
                self._refuse_unfound(indexed < 0, indexed, data.index)
            if self.is_whole:
                return self._by_position()
            return self._by_row() if are_numbers and data.ids is None else self._by_id()
        (how, rows), *others = readings.items()
        if rivals := [other for other, theirs in others if not np.array_equal(rows, theirs)]:
            raise SnugfitError(
                f"The labels and the rows of data are in different orders, and can be matched "
                f"{how} or {rivals[0]}. Name the labels' index or first column 'id' or 'row', or "
                "give one entry per row: labels.to_numpy(), or labels.reindex(data.index)."
            )
        return rows, how
