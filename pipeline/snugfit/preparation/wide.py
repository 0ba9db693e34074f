"""Wide rows: every scaled column, in few bytes, for the models that a projection would blind."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from snugfit.numerics.distances import unit_rows
from snugfit.preparation import kinds
from snugfit.preparation.sampling import as_dense
from snugfit_storage.inputs.source import Rows

MOST_BYTES = 4096  # for a row
MOST_ENTRIES = 256  # of a sparse row: the largest are kept
LARGEST_HALF = 1e3


@dataclass(frozen=True)
class WideLayout:
    """How a wide row is stored.

    "direction" is int8 that keeps the direction from `mean`, "values" is float16, and "entries"
    is uint16: the columns of a sparse row's entries, then the bits of their float16 values.
    """

    form: str = "none"
    columns: int = 0
    width: int = 0  # as stored
    mean: np.ndarray | float = 0.0

    @property
    def dtype(self) -> np.dtype:
        return np.dtype({"direction": np.int8, "values": np.float16}.get(self.form, np.uint16))

    @property
    def row_bytes(self) -> int:
        return self.width * self.dtype.itemsize

    def encode(self, scaled: Rows) -> np.ndarray:
        if self.form == "entries":
            return self._entries(sparse.csr_array(scaled))
        values = as_dense(scaled).astype(np.float32)
        if self.form == "values":
            return _halves(values)
        values -= self.mean
        largest = np.abs(values).max(axis=1)
        values *= (127 / np.maximum(largest, 1e-30))[:, None]
        return np.rint(values, out=values).astype(np.int8)

    def decode(self, stored: np.ndarray) -> Rows:
        if self.form != "entries":
            values = stored.astype(np.float32)
            return unit_rows(values, out=values) if self.form == "direction" else values
        columns, bits = np.hsplit(stored, 2)
        used = bits != 0
        starts = np.append(0, np.cumsum(used.sum(axis=1))).astype(np.int32)
        entries = bits[used].view(np.float16).astype(np.float32), columns[used].astype(np.int32)
        return sparse.csr_array((*entries, starts), (len(stored), self.columns))

    def _entries(self, rows: sparse.csr_array) -> np.ndarray:
        slots, lengths = self.width // 2, np.diff(rows.indptr)
        owners, order = np.repeat(np.arange(len(lengths)), lengths), np.arange(rows.nnz)
        for row in np.flatnonzero(lengths > slots):
            own = slice(*rows.indptr[row : row + 2])
            order[own] = own.start + np.argsort(-np.abs(rows.data[own]), kind="stable")
        ranks = np.arange(rows.nnz) - rows.indptr[owners]
        owners, order, ranks = (values[ranks < slots] for values in (owners, order, ranks))
        stored = np.zeros((len(lengths), self.width), np.uint16)
        stored[owners, ranks] = rows.indices[order]
        stored[owners, slots + ranks] = _halves(rows.data[order]).view(np.uint16)
        return stored


def _halves(values: np.ndarray) -> np.ndarray:
    return np.clip(np.nan_to_num(values), -LARGEST_HALF, LARGEST_HALF).astype(np.float16)


def choose_layout(kind: str, pieces: Iterable[Rows], mean: np.ndarray) -> WideLayout:
    """For rows that are projected. In pixels and cells, what the projection drops is noise."""
    columns = len(mean)
    if kind in (kinds.PIXELS, kinds.CELLS):
        return WideLayout()
    if kind == kinds.EMBEDDING:
        fits = columns <= MOST_BYTES
        return WideLayout("direction", columns, columns, mean) if fits else WideLayout()
    lengths = np.concatenate([np.diff(sparse.csr_array(piece).indptr) for piece in pieces])
    if kind == kinds.TEXT:
        slots = int(np.clip(np.quantile(lengths, 0.95), 1, MOST_ENTRIES))
    else:
        slots = int(lengths.max()) + 4  # a table's rows differ little in length
    if kind != kinds.TEXT and 2 * columns <= min(8 * slots, MOST_BYTES):
        return WideLayout("values", columns, columns)
    fits = 4 * slots <= MOST_BYTES and columns <= 2**16
    return WideLayout("entries", columns, 2 * slots) if fits else WideLayout()


def most_wide_bytes(columns: int, dimensions: int) -> int:
    """Before the sample has been seen."""
    return min(2 * columns, MOST_BYTES) if columns > min(dimensions, 64) else 0
