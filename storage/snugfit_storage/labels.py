"""The labelled rows and their classes, from arrays, mappings and typed-up sheets."""

from __future__ import annotations

import os
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from snugfit_storage.errors import SnugfitError
from snugfit_storage.readers.columns import cell_text
from snugfit_storage.readers.containers import column_at
from snugfit_storage.readers.files import split_address
from snugfit_storage.readers.formats import format_of, root_node
from snugfit_storage.readers.objects import column_of_object
from snugfit_storage.source import Column

MAX_CLASSES = 10_000
BLOCK_ROWS = 1 << 15
WHOLE = re.compile(r"([+-]?(?:0|[1-9][0-9]*))(?:\.0*)?")
PLACEHOLDERS = {"na", "n/a", "#n/a", "<na>", "null", "?", "-"}


@dataclass(frozen=True)
class Labels:
    rows: np.ndarray  # int64, ascending, each once
    codes: np.ndarray  # int32, positions in `classes`
    classes: list[Any]  # sorted; all integers or all text
    name: str = field(default="the labels", compare=False)
    dropped_minus_one: bool = field(default=False, compare=False)

    def __len__(self) -> int:
        return len(self.rows)

    def require_two_classes(self) -> None:
        if len(self.classes) > 1:
            return
        found = f"only the class {self.classes[0]!r}" if self.classes else "no labelled row"
        remedy = "Label rows of at least two classes."
        if self.dropped_minus_one and self.classes == [1]:
            remedy = (
                "-1 means unlabelled: if the classes are -1 and +1, name the value that marks "
                "unlabelled rows instead, as in --unlabeled 0."
            )
        raise SnugfitError(f"Found {found} in {self.name}. {remedy}")

    def merged(self, newer: Labels) -> Labels:
        """Both sets, with the newer label where a row has two. Classes left with no row go."""
        rows = np.concatenate([newer.rows, self.rows])
        codes = np.concatenate([newer.codes, self.codes + len(newer.classes)])
        rows, firsts = np.unique(rows, return_index=True)
        names = [str(name) for name in (*newer.classes, *self.classes)]
        return _sorted_classes(rows, codes[firsts], names, newer.name, newer.dropped_minus_one)


def _sorted_classes(
    rows: np.ndarray, codes: np.ndarray, names: list[str], name: str, dropped_minus_one: bool
) -> Labels:
    used = {names[code] for code in np.unique(codes)}
    kind = int if all(WHOLE.fullmatch(text) for text in used) else str
    classes: list[Any] = sorted(map(kind, used))
    places = {str(value): position for position, value in enumerate(classes)}
    recoded = np.array([places.get(text, -1) for text in names], np.int32)[codes]
    return Labels(rows.astype(np.int64), recoded, classes, name, dropped_minus_one)


def class_name(value: Any) -> str:
    """One spelling for a class: 3, 3.0 and ' 3' agree, as do True and TRUE."""
    text = " ".join(unicodedata.normalize("NFC", cell_text(value)).split())
    if whole := WHOLE.fullmatch(text):
        return str(int(whole[1]))
    return {"true": "True", "false": "False", "nan": ""}.get(text.lower(), text)


class Classes:
    """Numbers the classes in the order met, and refuses spellings that leave doubt."""

    def __init__(self, name: str, unlabeled: Sequence[Any], known: Sequence[Any]) -> None:
        self.name, self.told = name, len(unlabeled) > 0
        self.unlabeled = {"", *map(class_name, unlabeled if self.told else [-1])}
        self.known = {str(value) for value in known}
        self.spellings = {text.casefold(): (text, "the run") for text in self.known}
        self.codes: dict[str, int] = {}
        self.places: dict[str, str] = {}
        self.dropped_minus_one = False

    def code(self, value: Any, place: str) -> int:
        """The class's number, or -1 for an unlabelled row."""
        text = class_name(value)
        if text in self.unlabeled:
            self.dropped_minus_one |= text == "-1"
            return -1
        if text not in self.codes:
            self._admit(text, place)
        return self.codes[text]

    def _admit(self, text: str, place: str) -> None:
        other, where = self.spellings.setdefault(text.casefold(), (text, place))
        # For single letters, as in handwriting, case is what tells classes apart.
        if other != text and len(text) > 1:
            raise SnugfitError(
                f"{self.name} has the label '{text}' at {place}, and {where} has '{other}'. "
                "Spell them alike, or if they are two classes, let more than case differ."
            )
        if len(self.codes) == MAX_CLASSES:
            raise SnugfitError(
                f"{self.name} has more than {MAX_CLASSES:,} classes, which is the limit. "
                "Check that it holds classes, not ids or measurements."
            )
        self.codes[text], self.places[text] = len(self.codes), place

    def labels(self, rows: np.ndarray, codes: np.ndarray) -> Labels:
        names = list(self.codes)
        doubtful = [t for t in names if t.lower() in PLACEHOLDERS and t not in self.known]
        if doubtful and not self.told:
            if not all(WHOLE.fullmatch(text) for text in names if text not in doubtful):
                raise SnugfitError(
                    f"{self.name} has the label '{doubtful[0]}' at {self.places[doubtful[0]]}. "
                    f"Pass --unlabeled '{doubtful[0]}' if that means no label, or "
                    "--unlabeled '' if it is a class."
                )
            keep = ~np.isin(codes, [self.codes[text] for text in doubtful])
            rows, codes = rows[keep], codes[keep]
        return _sorted_classes(rows, codes, names, self.name, self.dropped_minus_one)


def read_labels(
    labels: Any,
    *,
    rows: int,
    ids: Column | None = None,
    unlabeled: Sequence[Any] = (),
    known_classes: Sequence[Any] = (),
) -> Labels:
    """Labels for data with that many rows and those ids. Memory follows the labelled rows."""
    if isinstance(labels, str | os.PathLike):
        location, member = split_address(labels)
        root = root_node(location, format_of(location))
        if root is None:
            raise SnugfitError(f"{location} is not an array file.")
        column: Column = column_at(root, member)
    elif hasattr(labels, "read") and hasattr(labels, "__len__"):
        column = labels
    else:
        column = column_of_object("the labels", labels)
    classes = Classes(getattr(column, "name", "the labels"), unlabeled, known_classes)
    return _from_column(column, rows, classes)


def _from_column(column: Column, count: int, classes: Classes) -> Labels:
    if len(column) != count:
        raise SnugfitError(
            f"There are {len(column):,} entries in {classes.name}, but {count:,} rows of data. "
            "Give one entry per row, with -1 for unlabelled rows, or a CSV of row,label."
        )
    rows, codes = [np.empty(0, np.int64)], [np.empty(0, np.int32)]
    for start in range(0, count, BLOCK_ROWS):
        values = np.asarray(column.read(start, min(count, start + BLOCK_ROWS)))
        if values.dtype.kind in "biuf":
            _, firsts, inverse = np.unique(values, return_index=True, return_inverse=True)
        else:
            seen: dict[str, int] = {}
            met = [seen.setdefault(cell_text(value), i) for i, value in enumerate(values.tolist())]
            firsts, inverse = np.unique(met, return_inverse=True)
        found = [classes.code(values[first], f"row {start + first}") for first in firsts]
        block = np.array(found, np.int32)[inverse]
        rows.append(start + np.flatnonzero(block >= 0))
        codes.append(block[block >= 0])
    return classes.labels(np.concatenate(rows), np.concatenate(codes))
