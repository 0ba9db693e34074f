"""Labelled rows, and the ways of editing them."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from snugfit_storage.errors import SnugfitError
from snugfit_storage.inputs.columns import take
from snugfit_storage.inputs.schema import listed
from snugfit_storage.inputs.source import Column
from snugfit_storage.inputs.tables.spelling import tidy


class LabelChanges(NamedTuple):
    added: int
    changed: int
    ignored: int  # they say what was known, or name ids that the data lacks


@dataclass(frozen=True)
class Labels:
    rows: np.ndarray  # int64, ascending, each once
    codes: np.ndarray  # int32, positions in `classes`
    classes: list[Any]  # sorted; all integers, all booleans or all text
    name: str = field(default="the labels", compare=False)
    dropped_minus_one: bool = field(default=False, compare=False)
    ids: np.ndarray | None = field(default=None, compare=False, repr=False)  # of those rows
    join: str = field(default="", compare=False)  # how they were matched to rows, in words
    unmatched: int = field(default=0, compare=False)  # labels of ids that the data lacks

    @classmethod
    def of(cls, rows: np.ndarray, codes: np.ndarray, names: Sequence[str], **about: Any) -> Labels:
        """From positions in `names`, which may repeat. Names that no row has go."""
        used = {names[code] for code in np.unique(codes)}
        classes: list[Any] = sorted(used)
        if all(re.fullmatch(r"0|-?[1-9][0-9]{0,17}", text) for text in used):
            classes = sorted(map(int, used))
        elif used <= {"False", "True"}:
            classes = [text == "True" for text in classes]
        places = {str(value): position for position, value in enumerate(classes)}
        recoded = np.array([places.get(text, -1) for text in names], np.int32)[codes]
        return cls(rows.astype(np.int64), recoded, classes, **about)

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

    def with_ids(self, ids: Column | None) -> Labels:
        """The labels with their rows' ids, by which they join any other input."""
        return replace(self, ids=None if ids is None else take(ids, self.rows))

    def without(self, rows: Iterable[int]) -> Labels:
        kept = ~np.isin(self.rows, np.fromiter(rows, np.int64))
        ids, names = None if self.ids is None else self.ids[kept], list(map(str, self.classes))
        return Labels.of(self.rows[kept], self.codes[kept], names, name=self.name, ids=ids)

    def renamed(self, names: Mapping[Any, Any]) -> Labels:
        """Renaming a class to another merges the two."""
        new, old = {str(k): tidy(str(v)) for k, v in names.items()}, list(map(str, self.classes))
        if unknown := new.keys() - old:
            raise SnugfitError(f"There is no class '{min(unknown)}'. There are {listed(old, 20)}.")
        if not all(new.values()):
            raise SnugfitError("A class needs a name. To drop one, remove its labels.")
        renamed = [new.get(name, name) for name in old]
        return Labels.of(self.rows, self.codes, renamed, name=self.name, ids=self.ids)

    def merged(self, newer: Labels) -> Labels:
        """Both sets, with the newer label where a row has two."""
        rows, firsts = np.unique(np.concatenate([newer.rows, self.rows]), return_index=True)
        codes = np.concatenate([newer.codes, self.codes + len(newer.classes)])[firsts]
        both = Labels.of(rows, codes, [str(name) for name in (*newer.classes, *self.classes)])
        return replace(newer, rows=both.rows, codes=both.codes, classes=both.classes, ids=None)

    def changes(self, newer: Labels) -> LabelChanges:
        """What merging the newer labels does."""
        _, own, theirs = np.intersect1d(self.rows, newer.rows, True, return_indices=True)
        places = {str(name): code for code, name in enumerate(self.classes)}
        recoded = np.array([places.get(str(name), -1) for name in newer.classes], np.int32)
        same = int((self.codes[own] == recoded[newer.codes[theirs]]).sum())
        return LabelChanges(len(newer) - len(own), len(own) - same, same + newer.unmatched)
