"""Column scaling, chosen from the values.

Columns that share a unit (pixels, embeddings) keep their proportions. Columns in mixed units are
each centred, have their tails drawn in by asinh, and are brought to one spread.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse

from snugfit.numerics.distances import squared_norms, unit_rows
from snugfit.numerics.tiling import tiles
from snugfit.options import EmbeddingOptions
from snugfit.preparation import kinds
from snugfit.preparation.sampling import Sample, as_csr, as_dense
from snugfit_storage.inputs.source import ColumnKind, ColumnKinds, Rows
from snugfit_storage.store.records import Record

STATISTIC_VALUES = 2**20
MOST_SPARSE_COLUMNS = 2**16
MOST_MEASURED = 256  # columns of a wide table that are not flags
SIDE_SHARE = 0.01  # of an embedding's variance, for each table column beside it
FLAG_GAP = 2.0  # between the two values of a flag, as for a balanced one that is standardised
NONE = np.empty(0)


@dataclass(frozen=True)
class DenseScaling:
    cosine: bool
    centre: np.ndarray
    knee: np.ndarray  # where asinh starts to bend; empty if it is not used
    gain: np.ndarray

    @property
    def description(self) -> str:
        if len(self.knee):
            return "mixed units, scaled by column"
        return "shared unit" if np.ptp(self.gain) == 0 else "standardised"

    def __call__(self, rows: Rows) -> np.ndarray:
        values = as_dense(rows)
        if self.cosine:
            values = unit_rows(values.astype(np.float64))
        scaled = np.subtract(values, self.centre, dtype=np.float64)
        if len(self.knee):
            scaled /= self.knee
            np.arcsinh(scaled, out=scaled)
        scaled *= self.gain
        return scaled


@dataclass(frozen=True)
class SparseScaling:
    """Never centred, which would fill it in. The projection subtracts the mean instead."""

    cosine: bool
    columns: np.ndarray  # those that occur in the sample
    gain: np.ndarray

    description = "sparse"

    def __call__(self, rows: Rows) -> sparse.csr_array:
        matrix = as_csr(rows)
        if len(self.columns) < matrix.shape[1]:
            matrix = matrix[:, self.columns]
        data = matrix.data * self.gain[matrix.indices]
        if self.cosine:
            owners = np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))
            lengths = np.sqrt(np.bincount(owners, data * data))
            data /= np.where(lengths > 0, lengths, 1)[owners]
        return sparse.csr_array(
            (data.astype(np.float32), matrix.indices, matrix.indptr), matrix.shape
        )


@dataclass(frozen=True)
class WideTableScaling:
    """Thousands of one-hot flags, which stay sparse, beside a few measurements in mixed units."""

    flags: np.ndarray
    measured: np.ndarray
    centre: np.ndarray
    knee: np.ndarray
    gain: np.ndarray  # of the flags, then of the measurements

    description = "sparse, with mixed units scaled by column"
    cosine = False

    def __call__(self, rows: Rows) -> sparse.csr_array:
        matrix = as_csr(rows)
        scale = DenseScaling(False, self.centre, self.knee, self.gain[len(self.flags) :])
        flags = float(self.gain[0]) * matrix[:, self.flags]
        parts = flags, sparse.csr_array(scale(matrix[:, self.measured]))
        return sparse.hstack(parts, format="csr").astype(np.float32)


Scaling = DenseScaling | SparseScaling | WideTableScaling


def scaling_from_record(record: Record) -> Scaling:
    if "flags" in record:
        return WideTableScaling(**record)
    return SparseScaling(**record) if "columns" in record else DenseScaling(**record)


class LearntScaling(NamedTuple):
    scaling: Scaling
    unit: float  # the factor by which it shrinks lengths beyond what --scale asks for
    kind: str
    side: np.ndarray = NONE  # the table columns beside an embedding


def learn_dense_scaling(
    sample: Sample, options: EmbeddingOptions, known: ColumnKinds | None
) -> LearntScaling:
    values, cosine = sample.thinned(_statistic_rows(sample.columns)), options.metric == "cosine"
    if cosine:
        values = unit_rows(values)
    centre, inner = _centre(values)
    kind, by_column = options.kind, options.scale == "auto" and not cosine
    if kind == "auto" and by_column and (side := kinds.side_columns(inner, known)).any():
        scaling = DenseScaling(False, centre, *_beside_embedding(values, inner, side, known))
        return LearntScaling(scaling, 1.0, kinds.MIXED, np.flatnonzero(side))
    if kind == "auto":
        kind = kinds.dense_kind(values, inner, centre) if known is None else kinds.TABLE
    if options.scale == "standard":
        spread = _standard_deviations(sample, centre, cosine)
        gain = 1 / np.where(spread > 0, spread, 1)
        return LearntScaling(DenseScaling(cosine, centre, NONE, gain), 1.0, kind)
    if by_column and kind == kinds.TABLE:
        stated = options.kind == kinds.TABLE or known is not None
        if kinds.has_mixed_units(inner) or (stated and not kinds.two_valued(inner).all()):
            scaling = DenseScaling(False, centre, *_knee_and_gain(values, inner))
            return LearntScaling(scaling, 1.0, kind)
    # A power of two changes no digits, and brings any unit into single precision's range.
    unit = 2.0 ** round(np.log2(_typical_size(np.abs(values).max(axis=1))))
    gain = np.full(len(centre), 1 / unit)
    return LearntScaling(DenseScaling(cosine, centre, NONE, gain), unit, kind)


def _beside_embedding(
    centred: np.ndarray, inner: np.ndarray, side: np.ndarray, known: ColumnKinds | None
) -> tuple[np.ndarray, np.ndarray]:
    """The embedding keeps its proportions, and no column beside it can split its neighbourhoods."""
    length = np.sqrt(inner[:, ~side].var(axis=0).sum()) or 1.0
    knee, gain = np.full(len(side), 1e3 * length), np.full(len(side), 1e3)  # asinh is linear there
    knee[side], gain[side] = _knee_and_gain(centred[:, side], inner[:, side])
    columns = np.count_nonzero(side) if known is None else len(np.unique(known.origin[side]))
    gain[side] *= np.sqrt(min(SIDE_SHARE, 1 / columns))
    return knee, gain


def _centre(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Subtract each column's median. Return those, and the sorted columns without their ends."""
    ordered = np.sort(values, axis=0)
    centre = ordered[(len(ordered) - 1) // 2].copy()
    values -= centre
    ordered -= centre
    trim = -(-len(ordered) // 1000) if len(ordered) >= 20 else 0
    return centre, ordered[trim : len(ordered) - trim]  # no statistic may hang on one outlier


def _knee_and_gain(centred: np.ndarray, inner: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    knee = np.array([_typical_size(column) for column in centred.T])
    flags, spread = kinds.two_valued(inner), np.arcsinh(inner / knee).std(axis=0)
    return knee, np.where(flags, FLAG_GAP / np.arcsinh(1), 1 / np.where(flags, 1, spread))


def _typical_size(values: np.ndarray) -> float:
    sizes = np.abs(values[values != 0])
    return float(np.quantile(sizes, 0.5, method="lower")) if len(sizes) else 1.0


def _standard_deviations(sample: Sample, centre: np.ndarray, cosine: bool) -> np.ndarray:
    first = second = np.zeros(len(centre))
    for piece in sample:
        for tile in tiles(*piece.shape):
            values = piece[tile].astype(np.float64)
            values = (unit_rows(values) if cosine else values) - centre
            first, second = first + values.sum(axis=0), second + squared_norms(values.T)
    return np.sqrt(np.maximum(second / len(sample) - (first / len(sample)) ** 2, 0))


def learn_sparse_scaling(
    sample: Sample, options: EmbeddingOptions, known: ColumnKinds | None
) -> LearntScaling:
    scale, metric, kind = options.scale, options.metric, options.kind
    counts, first, second = np.zeros((3, sample.columns))
    sizes = []
    for piece in map(as_csr, sample):
        counts += np.bincount(piece.indices, piece.data != 0, sample.columns)
        first += np.bincount(piece.indices, piece.data, sample.columns)
        second += np.bincount(piece.indices, piece.data**2, sample.columns)
        sizes.append(_typical_size(piece.data))
    columns = np.sort(np.argsort(-counts, kind="stable")[:MOST_SPARSE_COLUMNS])
    columns = columns[(counts[columns] > 0) | (columns == columns[0])]
    is_flag = (first == counts) & (second == counts)
    if known is not None:
        is_flag = np.isin(known.kind, (ColumnKind.FLAG, ColumnKind.CATEGORY))
    flags, measured = columns[is_flag[columns]], columns[~is_flag[columns]]
    if kind == "auto":
        kind = kinds.CELLS if counts.sum() / len(sample) > kinds.GENES_IN_A_CELL else kinds.TEXT
        # In a text of counts, too, few columns pass 1. But those are as rare as the others.
        is_filled = 0 < len(measured) <= len(flags) / 4 and counts[measured].max() > len(sample) / 2
        if known is not None or (is_filled and len(measured) <= MOST_MEASURED):
            kind = kinds.TABLE
    is_few = 0 < len(measured) <= max(MOST_MEASURED, 2 * counts.sum() / len(sample))
    if kind == kinds.TABLE and scale == "auto" and metric != "cosine" and is_few:
        values = sample.thinned(_statistic_rows(len(measured)), measured)
        centre, inner = _centre(values)
        knee, gain = _knee_and_gain(values, inner)
        gain = np.concatenate([np.full(len(flags), FLAG_GAP), gain])
        return LearntScaling(WideTableScaling(flags, measured, centre, knee, gain), 1.0, kind)

    cosine = metric != "euclidean"
    mean, square = first[columns] / len(sample), second[columns] / len(sample)
    if scale == "standard":
        spread = np.sqrt(np.maximum(square - mean**2, 0))
        gain = 1 / np.where(spread > 0, spread, 1)
        return LearntScaling(SparseScaling(cosine, columns, gain), 1.0, kind)
    unit = _typical_size(np.array(sizes))
    # A column far larger than the rest, such as a count of "the", would be all that mattered.
    excess = np.maximum(1, np.sqrt(square) / (3 * unit)) if scale == "auto" else np.ones(len(mean))
    scaling = SparseScaling(cosine, columns, 1 / (unit * excess))
    return LearntScaling(scaling, 1.0 if cosine else unit, kind)


def _statistic_rows(columns: int) -> int:
    return max(24, STATISTIC_VALUES // columns)


def scaling_bytes(rows: int, columns: int, is_sparse: bool) -> int:
    return (
        56 * columns + 24 * STATISTIC_VALUES
        if is_sparse
        else 3 * 8 * columns * min(rows, _statistic_rows(columns))
    )
