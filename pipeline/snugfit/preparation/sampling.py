"""The sample from which scaling and projection are learnt: short runs spread over the input."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from snugfit.execution.engine import Engine, Results, Span
from snugfit.numerics.hashing import hash_uniform, row_hashes
from snugfit_storage.errors import SnugfitError
from snugfit_storage.inputs.finite import first_nonfinite
from snugfit_storage.inputs.source import Rows, Source
from snugfit_storage.store.records import Record, save_record

RUNS = 256  # bounds the chunks that are touched, whatever the row count
DENSE_VALUES = 2**23
SPARSE_VALUES = 2**22
MOST_ROWS = 2**15
WIDE_COLUMNS = 2048
SPARSE_DENSITY = 0.1
PIECE_VALUES = 2**19
UNEVENNESS = 3
PILOT_ROWS = 64


def sparse_values_per_row(source: Source) -> float | None:
    """The non-zeros in a row, for wide data that is mostly zero, however it is stored."""
    rows, columns = source.shape
    if columns <= WIDE_COLUMNS:
        return None
    # The fullest few rows are passed over: a handful of dense rows does not make a dense matrix.
    starts = np.unique(((np.arange(PILOT_ROWS) + 0.5) * rows / PILOT_ROWS).astype(int))
    pilot = (_floating(source.read(start, start + 1)) for start in starts.tolist())
    counts = sorted(np.count_nonzero(r if isinstance(r, np.ndarray) else r.data) for r in pilot)
    per_row = float(np.mean(counts[: len(counts) - len(counts) // 16]))
    return max(per_row, 1.0) if per_row < SPARSE_DENSITY * columns else None


def sample_rows(shape: tuple[int, int], sparse_values: float | None) -> int:
    fitting = SPARSE_VALUES / sparse_values if sparse_values else DENSE_VALUES / shape[1]
    return min(shape[0], int(np.clip(fitting, 2048, MOST_ROWS)))


@dataclass(frozen=True)
class Sample:
    """Distinct rows, read a piece at a time."""

    pieces: Results
    kept: list[np.ndarray]
    columns: int

    def __len__(self) -> int:
        return sum(map(len, self.kept))

    def __iter__(self) -> Iterator[Rows]:
        for piece, kept in zip(self.pieces, self.kept, strict=True):
            if "values" in piece:
                yield piece["values"][kept]
            else:
                parts = piece["data"], piece["indices"], piece["indptr"]
                matrix = sparse.csr_array(parts, shape=(len(parts[2]) - 1, self.columns))
                yield matrix.copy() if len(kept) == matrix.shape[0] else matrix[kept]

    def rewritten(self, change: Callable[[Rows], sparse.csr_array], columns: int) -> Sample:
        """A stored copy, for work that would otherwise change each piece again and again."""
        store = self.pieces.store / "rewritten"
        for number, piece in enumerate(self):
            save_record(store, str(number), _sparse_record(change(piece)))
        kept = [np.arange(len(rows)) for rows in self.kept]
        return Sample(Results(store, len(kept)), kept, columns)

    def thinned(self, rows: int, columns: np.ndarray | slice = slice(None)) -> np.ndarray:
        """About that many rows, evenly spaced, as a dense matrix."""
        step, seen, parts = -(-len(self) // rows), 0, []
        for piece in self:
            parts.append(as_dense(piece[-seen % step :: step][:, columns]).astype(np.float64))
            seen += piece.shape[0]
        return np.concatenate(parts)


def draw_sample(
    engine: Engine, source: Source, count: int, sparse_values: float | None, seed: int
) -> Sample:
    rows, columns = source.shape
    strata = np.linspace(0, rows, min(RUNS, rows) + 1).astype(np.int64)
    lengths = np.minimum(np.diff(strata), -(-count // RUNS))
    room = np.diff(strata) - lengths + 1
    starts = strata[:-1] + (hash_uniform(np.arange(len(room)), seed) * room).astype(np.int64)
    runs = list(zip(starts.tolist(), (starts + lengths).tolist(), strict=True))
    step = max(1, int(PIECE_VALUES / (lengths[0] * (sparse_values or columns))))
    task = functools.partial(_read_runs, source, sparse_values)
    pieces = engine.map("sample", task, [runs[i : i + step] for i in range(0, len(runs), step)])

    # Copies would pull the statistics their way, so each distinct row counts once.
    hashes = [piece["hashes"].copy() for piece in pieces]
    is_first = np.zeros(sum(map(len, hashes)), bool)
    is_first[np.unique(np.concatenate(hashes), return_index=True)[1]] = True
    ends = np.cumsum([len(part) for part in hashes])
    return Sample(pieces, [np.flatnonzero(part) for part in np.split(is_first, ends[:-1])], columns)


def sampling_bytes(source_read: int, values_per_row: float) -> int:
    return source_read + int(3 * 8 * max(PIECE_VALUES, 8 * values_per_row))


def _read_runs(source: Source, sparse_values: float | None, runs: list[Span]) -> Record:
    parts = []
    while runs:
        # Runs that share a stored chunk are read together: decoding it is the cost.
        first, chunk = runs[0][0], runs[0][0] // source.chunk_rows
        together = [run for run in runs if run[0] // source.chunk_rows == chunk]
        last, runs = together[-1][1], runs[len(together) :]
        if sparse_values and source.chunk_rows == 1:
            block = _read_within(source, first, last, UNEVENNESS * sparse_values * (last - first))
        else:
            block = source.read(first, last)
        for start, stop in together:
            run = block[start - first : stop - first]
            refuse_non_finite(source, start, run)
            parts.append(
                _within(run, UNEVENNESS * sparse_values * (stop - start))
                if sparse_values
                else as_dense(run).copy()
            )
    if not sparse_values:
        values = np.concatenate(parts)
        return {"values": values, "hashes": row_hashes(values)}
    matrix = sparse.vstack(parts, format="csr")
    marks = matrix @ np.sin(np.arange(1.0, matrix.shape[1] + 1))
    return _sparse_record(matrix) | {"hashes": marks}


def _sparse_record(matrix: sparse.csr_array) -> Record:
    return {"data": matrix.data, "indices": matrix.indices, "indptr": matrix.indptr}


def _read_within(source: Source, first: int, last: int, most_values: float) -> Rows:
    """The rows, or as many as reach that count of values."""
    parts: list[sparse.csr_array] = []
    for _, batch in source.batches(first, last, last - first):
        parts.append(sparse.csr_array(_floating(batch)))
        if sum(part.nnz for part in parts) > most_values:
            break
    return sparse.vstack(parts, format="csr") if parts[1:] else parts[0]


def _within(run: Rows, most_values: float) -> sparse.csr_array:
    """The run's first rows, up to a few times its share of values: some rows are far longer."""
    matrix = sparse.csr_array(_floating(run))
    fitting = np.searchsorted(matrix.indptr, most_values, "right")
    return as_csr(matrix[: max(1, fitting - 1)])


def _floating(rows: Rows) -> Rows:
    return rows if rows.dtype in (np.float32, np.float64) else rows.astype(np.float64)


def as_dense(rows: Rows) -> np.ndarray:
    return rows if isinstance(rows, np.ndarray) else rows.toarray()


def as_csr(rows: Rows) -> sparse.csr_array:
    return sparse.csr_array(_floating(rows), dtype=np.float64)


def refuse_non_finite(source: Source, first_row: int, rows: Rows) -> None:
    if not (place := first_nonfinite(rows)):
        return
    row, column = place
    what = "NaN" if np.isnan(rows[row, column]) else "infinity"
    raise SnugfitError(
        f"{source.name} holds {what} at row {first_row + row}, column "
        f"{source.column_name(column)} (counted from 0). Replace the value or drop the row."
    )
