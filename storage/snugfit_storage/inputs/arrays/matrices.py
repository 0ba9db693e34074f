"""Dense and CSR matrices whose rows are read in place."""

import copy
import math
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np

from snugfit_storage.errors import DamagedError, SnugfitError
from snugfit_storage.inputs.arrays.array import Array
from snugfit_storage.inputs.arrays.column import ArrayColumn
from snugfit_storage.inputs.arrays.copies import WRITER_BYTES
from snugfit_storage.inputs.arrays.tiles import unpacked
from snugfit_storage.inputs.files import digest
from snugfit_storage.inputs.schema import (
    MAX_COLUMNS,
    Schema,
    feature_names,
    has_names,
    listed,
    positions_like,
)
from snugfit_storage.inputs.source import PIECE, Advance, Batch, Input, Rows, Source
from snugfit_storage.store import Store

LARGEST_BATCH = 8 * PIECE  # larger ones copy no faster
POINTER_ROWS = 1 << 16  # row pointers that are read at a time


def check_matrix(name: str, shape: tuple[int, ...], dtype: np.dtype) -> None:
    if dtype.kind not in "biuf":
        raise SnugfitError(
            f"{name} holds {dtype} values, not real numbers. "
            "Convert it, or pass a table if it has text columns."
        )
    if len(shape) < 2:
        raise SnugfitError(
            f"{name} has shape {shape}, but a matrix of rows × features is needed. "
            "Reshape a single feature to (n, 1)."
        )
    if not all(shape):
        raise SnugfitError(f"{name} is empty: its shape is {shape}. Check how it was written.")
    if (width := math.prod(shape[1:])) > MAX_COLUMNS:
        raise SnugfitError(
            f"{name} has {width:,} columns, and the limit is {MAX_COLUMNS:,}. "
            "Drop unused columns, or hash them to fewer."
        )


class Matrix(Input):
    """Numbers held in arrays, with the ids, labels and column names that come with them."""

    dtype: np.dtype
    arrays: Sequence[Array] = ()
    ids: ArrayColumn | None = None
    labels: ArrayColumn | None = None
    positions: np.ndarray | None = None  # the stored column of each feature, or -1 for zeros
    known_treatments: Sequence[Sequence[str]] = ()  # of the table that this is a copy of
    portable = True

    def treatments(self) -> list[tuple[str, str]]:
        return [(name, treatment) for name, treatment in self.known_treatments]

    def annotate(
        self, ids: ArrayColumn | None, labels: ArrayColumn | None, schema: Schema | None
    ) -> Self:
        self.ids, self.labels, self.schema = ids, labels, schema
        for column in self._columns:
            if len(column) != self.shape[0]:
                raise SnugfitError(
                    f"{column.name} has {len(column):,} entries, but {self.name} has "
                    f"{self.shape[0]:,} rows. Write them again with one entry per row."
                )
        self.has_ids, self.id_bytes = ids is not None, ids.entry_bytes if ids else 0
        self.portable = all(array.portable for array in self._all_arrays)
        return self

    def matched(self, like: Schema | None) -> Self:
        """Take on the run's columns, where both sides name theirs."""
        if has_names(self.schema) and has_names(like):
            self.positions, names = (
                positions_like(self.name, self.schema, like),
                feature_names(like),
            )
            if self.positions is not None and "names" in like and self.positions.min() < 0:
                absent = listed(np.array(names)[self.positions < 0])
                self.notes = [*self.notes, f"Columns that it lacks count as zero: {absent}."]
            self.values_per_row *= len(names) / self.shape[1]
            self.schema, self.shape = like, (self.shape[0], len(names))
        return self

    @property
    def _columns(self) -> list[ArrayColumn]:
        return [column for column in (self.ids, self.labels) if column is not None]

    @property
    def _all_arrays(self) -> list[Array]:
        return [*self.arrays, *(array for column in self._columns for array in column.arrays)]

    def fingerprint(self) -> str:
        parts = [(array.name, array.fingerprint()) for array in self._all_arrays]
        return digest(self.shape, self.schema, parts)

    def _selected(self, rows: Any) -> Rows:
        if self.positions is None:
            return rows
        rows, absent = rows[:, np.maximum(self.positions, 0)], self.positions < 0
        if isinstance(rows, np.ndarray):
            rows[:, absent] = 0
        else:
            rows.data[absent[rows.indices]] = 0
            rows.eliminate_zeros()
        return rows

    def _batch(self, start: int, values: Rows, advance: Advance) -> Batch:
        advance(count := values.shape[0])
        ids, labels = (c.read(start, start + count) if c else None for c in (self.ids, self.labels))
        return Batch(values, ids, labels)

    def _column_bytes(self, rows: int) -> int:
        return sum(column.read_bytes(rows) for column in self._columns)

    def _column_disk(self) -> int:
        return self.shape[0] * sum(c.entry_bytes - 40 for c in self._columns) + 4 * PIECE


class RowMatrix(Matrix, Source):
    ids: ArrayColumn | None
    labels: ArrayColumn | None

    @abstractmethod
    def _stored_bytes(self) -> int: ...

    def _adopt(self, *arrays: Array) -> None:
        self.arrays, self.portable = arrays, all(array.portable for array in arrays)

    def _copying_bytes(self, rows: int) -> int:
        # The batch before is still held while the next is read.
        return 2 * self.read_bytes(rows) + self._column_bytes(rows) + WRITER_BYTES

    def _fewest_rows(self) -> int:
        """Whole chunks, and enough of them that the cost of each read does not dominate."""
        rows = min(self.shape[0], 4096, PIECE * self.shape[0] // self._stored_bytes())
        return max(1, rows // self.chunk_rows) * self.chunk_rows

    def _direct_bytes(self) -> int:
        return self._copying_bytes(self._fewest_rows())

    def staging_memory(self) -> int:
        if not (decoding := [array.unpacking_bytes() for array in self.arrays if array.packed]):
            return self._direct_bytes()
        unpacking = max(*decoding, 8 * PIECE, 64 * self.shape[1])
        return min(self._direct_bytes(), unpacking + self._column_bytes(4096) + WRITER_BYTES)

    def staging_disk(self) -> int:
        copies = 2 if self.staging_memory() < self._direct_bytes() else 1
        return copies * self._stored_bytes() + self._column_disk()

    def scan(self, scratch: Store, memory: int, advance: Advance) -> Iterator[Batch]:
        source = self
        if self._direct_bytes() > memory:
            source = copy.copy(self)
            source._adopt(*(unpacked(a, scratch / str(i)) for i, a in enumerate(self.arrays)))
            source.chunk_rows = 1
        rows = source._fewest_rows()
        limit = min(memory, source._copying_bytes(rows) + 2 * LARGEST_BATCH)
        while rows < self.shape[0] and source._copying_bytes(2 * rows) <= limit:
            rows *= 2
        for start, values in source.batches(0, self.shape[0], rows):
            yield self._batch(start, values, advance)


class Dense(RowMatrix):
    """Axes after the first are flattened, so a stack of images is a matrix."""

    def __init__(self, array: Array) -> None:
        check_matrix(array.name, array.shape, array.dtype)
        self._adopt(array)
        self.notes = array.absent_chunks()
        self.name, self.dtype = array.name, array.dtype.newbyteorder("=")
        self.shape = (len(array), math.prod(array.shape[1:]))
        self.values_per_row, self.chunk_rows = self.shape[1], array.chunk_rows

    def read(self, start: int, stop: int) -> Rows:
        (array,) = self.arrays
        rows = array.read(start, min(stop, self.shape[0]))
        rows = rows.reshape(len(rows), math.prod(array.shape[1:]))
        return self._selected(rows.astype(self.dtype, copy=False))

    def read_bytes(self, rows: int) -> int:
        (array,) = self.arrays
        copied = self.positions is not None or array.dtype != self.dtype
        return array.read_bytes(rows) + (
            rows * self._stored_bytes() // self.shape[0] if copied else 0
        )

    def _stored_bytes(self) -> int:
        return self.shape[0] * max(self.arrays[0].row_bytes, self.shape[1] * self.dtype.itemsize)


def sparse_dtype(dtype: np.dtype) -> np.dtype:
    """SciPy has no sparse float16."""
    return np.dtype(np.float32) if dtype == np.float16 else dtype.newbyteorder("=")


def check_positions(name: str, positions: np.ndarray, size: int) -> None:
    # SciPy's compiled loops trust these, and write out of bounds otherwise.
    if positions.size and not 0 <= positions.min() <= positions.max() < size:
        raise DamagedError(f"{name} has an index outside its shape. Write it again.")


class Csr(RowMatrix):
    def __init__(
        self, name: str, shape: tuple[int, int], data: Array, indices: Array, indptr: Array
    ) -> None:
        import scipy.sparse  # noqa: F401 - its import belongs to the cost of opening

        check_matrix(name, shape, data.dtype)
        self._adopt(data, indices, indptr)
        self.name, self.shape, self.dtype = name, shape, sparse_dtype(data.dtype)
        self.stored_width, self.notes = shape[1], data.absent_chunks() + indices.absent_chunks()
        self.values_per_row, self.longest = len(data) / shape[0], 0
        last, sound = 0, len(indptr) == shape[0] + 1
        for block in indptr.blocks():
            lengths = np.diff(block.astype(np.int64), prepend=last)
            last, self.longest = int(block[-1]), max(self.longest, int(lengths.max()))
            sound = sound and int(lengths.min()) >= 0
        if not sound or last > min(len(data), len(indices)):
            raise DamagedError(f"{name} has row pointers that do not fit. Write it again.")

    def _most_entries(self, rows: int) -> int:
        """A batch ends early where rows are much fuller than usual."""
        stored = len(self.arrays[0])
        return min(stored, rows * self.longest, self.longest + 2 * rows * stored // self.shape[0])

    def read_bytes(self, rows: int) -> int:
        (data, indices, indptr), entries = self.arrays, self._most_entries(rows)
        converted = entries * (4 + self.dtype.itemsize) * (1 if self.positions is None else 2)
        stored = data.read_bytes(entries) + indices.read_bytes(entries)
        return stored + converted + indptr.read_bytes(min(POINTER_ROWS, self.shape[0])) + 16 * rows

    def batches(self, start: int, stop: int, rows: int) -> Iterator[tuple[int, Rows]]:
        most = self._most_entries(rows)
        while start < stop:
            pointers = self.arrays[2].read(start, min(stop, start + POINTER_ROWS) + 1)
            while len(pointers) > 1:
                fitting = np.searchsorted(
                    pointers[1:], min(int(pointers[0]) + most, int(pointers[-1])), "right"
                )
                count = min(rows, int(fitting))
                yield start, self._rows(pointers[: count + 1])
                start, pointers = start + count, pointers[count:]

    def read(self, start: int, stop: int) -> Rows:
        return self._rows(self.arrays[2].read(start, min(stop, self.shape[0]) + 1))

    def _rows(self, pointers: np.ndarray) -> Rows:
        from scipy.sparse import csr_array

        first, last = int(pointers[0]), int(pointers[-1])
        columns = self.arrays[1].read(first, last)
        check_positions(self.name, columns, self.stored_width)
        index = np.int32 if last - first < 2**31 else np.int64
        # Copies, because SciPy sorts and merges entries in place when it sees fit.
        values = self.arrays[0].read(first, last).astype(self.dtype)
        parts = (values, columns.astype(index), (pointers - pointers[0]).astype(index))
        return self._selected(csr_array(parts, shape=(len(pointers) - 1, self.stored_width)))

    def _stored_bytes(self) -> int:
        return len(self.arrays[0]) * (self.dtype.itemsize + 4) + 8 * self.shape[0]


class InOrder(Input):
    """A matrix whose arrays can only be read from start to end."""

    def __init__(self, matrix: Matrix) -> None:
        vars(self).update(vars(matrix))
        self.matrix = matrix

    def fingerprint(self) -> str:
        return self.matrix.fingerprint()

    def treatments(self) -> list[tuple[str, str]]:
        return self.matrix.treatments()

    def staging_memory(self) -> int:
        return self.matrix.staging_memory()

    def staging_disk(self) -> int:
        return self.matrix.staging_disk()

    def scan(self, scratch: Store, memory: int, advance: Advance) -> Iterator[Batch]:
        return self.matrix.scan(scratch, memory, advance)
