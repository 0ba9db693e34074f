"""What the pipeline asks of an input, whatever its format."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple, Protocol

import numpy as np

from snugfit_storage.inputs.schema import ColumnKind as ColumnKind
from snugfit_storage.inputs.schema import ColumnKinds, Schema, feature_names, kinds_of
from snugfit_storage.store import Store
from snugfit_storage.table_options import TableOptions as TableOptions

if TYPE_CHECKING:
    from scipy.sparse import csr_array

type Rows = np.ndarray | csr_array
Advance = Callable[[int], object]  # is told the count of rows in each batch
Afford = Callable[[int, str], object]  # refuses to spend that many bytes on the work named
PIECE = 1 << 20  # bytes moved at a time by streaming copies


class Column(Protocol):
    """One entry per row, read by ranges. It pickles small where its source does."""

    def __len__(self) -> int: ...

    def read(self, start: int, stop: int) -> np.ndarray: ...


class Batch(NamedTuple):
    values: Rows
    ids: np.ndarray | None = None
    labels: np.ndarray | None = None


class Input(ABC):
    """An opened input. Opening is quick, takes little memory and writes nothing."""

    name: str  # for messages; free of credentials
    shape: tuple[int, int]  # rows, and feature columns once encoded
    shape_is_exact: bool = True  # rows of text, and a table's categories, are counted by `scan`
    values_per_row: float  # the column count, or the mean stored entries of a sparse row
    has_ids: bool = False
    id_bytes: int = 0  # the memory of one id, as a Python string in an array
    location: str | None = None  # the absolute path or URL of the container, if stored
    schema: Schema | None = None  # the named columns and their encoding; final after `scan`
    obs_columns: dict[str, str] | None = None  # of AnnData: those named for its ids and labels
    notes: Sequence[str] = ()  # what the user should know of how it was read
    is_finite: bool = False  # `scan` itself refuses NaN and infinity
    staging_imports: int = 0  # the part of the staging memory that stays, being libraries

    @abstractmethod
    def fingerprint(self) -> str:
        """Changes whenever the values may have. Each call looks again."""

    def treatments(self) -> list[tuple[str, str]]:
        """For a table: each column's name, and what is done with it."""
        return []

    @abstractmethod
    def staging_memory(self) -> int:
        """The least memory, beyond what opening took, in which it can be copied."""

    @abstractmethod
    def staging_disk(self) -> int:
        """The bytes that copying writes."""

    @abstractmethod
    def scan(self, scratch: Store, memory: int, advance: Advance) -> Iterator[Batch]:
        """All rows in order, within `memory` less what their writer takes."""


class Source(Input):
    """An input whose rows can be read by ranges, from several threads at once."""

    dtype: np.dtype
    chunk_rows: int = 1  # a read decodes whole multiples of this many rows
    portable: bool = True  # it pickles small, and another process can read it
    ids: Column | None = None  # text, in object arrays
    labels: Column | None = None  # the label column, where one was named

    @abstractmethod
    def read(self, start: int, stop: int) -> Rows:
        """A 2-D block in the stored dtype. It may be a view of the caller's data: never write."""

    @abstractmethod
    def read_bytes(self, rows: int) -> int:
        """The peak memory of one of the `batches` of that many rows, the result included."""

    def batches(self, start: int, stop: int, rows: int) -> Iterator[tuple[int, Rows]]:
        """First row and values of each batch of at most `rows` rows, cut where chunks end."""
        step = rows - rows % self.chunk_rows if rows >= self.chunk_rows else rows
        while start < stop:
            end = min(stop, start - start % step + step)
            yield start, self.read(start, end)
            start = end

    def column_name(self, position: int) -> str:
        return feature_names(self.schema)[position] if self.schema else str(position)

    def column_kinds(self) -> ColumnKinds | None:
        """None for a bare matrix, and for a table that is one: only numbers, or one vector."""
        return kinds_of(self.schema)
