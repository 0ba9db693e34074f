"""The columns of an export, and their values in batches of bounded size."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from snugfit_storage.errors import SnugfitError
from snugfit_storage.store.rowarray import TEXT_PIECE, RowArray

PROBABILITY = "probability_"
MARKS = ("novelty", "given")


class ExtraColumns(NamedTuple):
    """Columns of the input. `read` is asked for consecutive ranges of rows, from the first."""

    names: Sequence[str]
    read: Callable[[int, int], Mapping[str, np.ndarray]]  # of the same types each time
    row_bytes: int  # the memory of one row of them
    fixed_bytes: int = 0  # and of reading any


class Batch(NamedTuple):
    keys: np.ndarray  # ids, or row numbers
    codes: np.ndarray  # positions in the classes; -1 where the confidence is too low
    confidence: np.ndarray
    probability: np.ndarray  # without columns, where they are left out
    others: dict[str, np.ndarray]  # the columns that follow those, by heading


@dataclass
class Results:
    prediction: RowArray
    probability: RowArray
    ids: RowArray | None
    classes: Sequence[Any]
    min_confidence: float = 0.0
    novelty: RowArray | None = None
    given: np.ndarray | None = None  # the sorted numbers of the rows whose label was given
    probabilities: bool = True
    extra: ExtraColumns | None = None

    def __post_init__(self) -> None:
        if not 0 <= self.min_confidence <= 1:
            raise SnugfitError(f"--min-confidence is {self.min_confidence}. Give it from 0 to 1.")
        if self.given is None and (self.extra or not self.probabilities):
            self.given = np.empty(0, np.int64)  # by this column such a file is known as an export

    def __len__(self) -> int:
        return len(self.prediction)

    @property
    def key(self) -> str:
        return "row" if self.ids is None else "id"

    @cached_property
    def probability_columns(self) -> list[str]:
        return [f"{PROBABILITY}{name}" for name in self.classes if self.probabilities]

    @cached_property
    def extra_columns(self) -> dict[str, str]:
        """The name in the input under each heading. None can be taken for one of ours."""
        taken = {"row", "id", "label", "confidence", *MARKS}
        taken |= {name.lower() for name in self.probability_columns}
        headings = {}
        for name in self.extra.names if self.extra else ():
            heading = name
            while heading.strip().lower() in taken:
                heading += " (data)"
            taken.add(heading.strip().lower())
            headings[heading] = name
        return headings

    @property
    def columns(self) -> list[str]:
        marks = [name for name in MARKS if getattr(self, name) is not None]
        first = [self.key, "label", "confidence"]
        return [*first, *self.probability_columns, *marks, *self.extra_columns]

    def read(self, start: int, stop: int, ids: np.ndarray | None = None) -> Batch:
        codes, probability = self.prediction.read(start, stop), self.probability.read(start, stop)
        rows = np.arange(len(codes))
        confidence = probability[rows, codes]
        codes = np.where(confidence < self.min_confidence, -1, codes.astype(np.int32))
        if ids is None:
            ids = start + rows if self.ids is None else self.ids.read(start, stop)
        probability = probability[:, : len(self.probability_columns)]
        return Batch(ids, codes, confidence, probability, self._others(start, start + len(rows)))

    def batches(self, step: int) -> Iterator[Batch]:
        """Of `step` rows, or fewer where the ids are long."""
        if self.ids is None:
            yield from (self.read(start, start + step) for start in range(0, len(self), step))
            return
        start = 0
        for ids in _regrouped(self.ids.pieces(), step):
            yield self.read(start, start + len(ids), ids)
            start += len(ids)

    def _others(self, start: int, stop: int) -> dict[str, np.ndarray]:
        others = {}
        if self.novelty is not None:
            others["novelty"] = self.novelty.read(start, stop)
        if self.given is not None:
            others["given"] = np.zeros(stop - start, bool)
            inside = self.given[slice(*np.searchsorted(self.given, [start, stop]))]
            others["given"][inside - start] = True
        if self.extra is not None:
            found = self.extra.read(start, stop)
            others |= {head: np.asarray(found[name]) for head, name in self.extra_columns.items()}
        return others


def _regrouped(pieces: Iterator[np.ndarray], step: int) -> Iterator[np.ndarray]:
    held = np.empty(0, object)
    for piece in pieces:
        held = np.concatenate([held, piece])
        while len(held) >= step:
            yield held[:step]
            held = held[step:]
        if sum(map(len, held)) >= TEXT_PIECE // 2:
            yield held
            held = np.empty(0, object)
    if len(held):
        yield held
