"""Principal directions of the sample, by randomised subspace iteration (Halko et al., 2011)."""

from collections.abc import Callable, Iterator

import numpy as np

from snugfit.numerics.distances import squared_norms
from snugfit.numerics.linear_algebra import gram, leading_eigenpairs, whitening
from snugfit.numerics.tiling import tiles
from snugfit.preparation.sampling import MOST_ROWS, as_dense
from snugfit_storage.inputs.source import Rows

FEWEST, MOST = 50, 128  # directions that `auto` keeps
UNREDUCED = 64  # columns up to which `auto` does not project
# Of the variance. On a blank ground, as in scans, the weak directions are mostly the jitter of
# edges. In rows without blanks, as in embeddings, they tell classes apart.
EXPLAINED, EXPLAINED_IF_FILLED = 0.8, 0.9
FILLED = 0.9  # the share of values that differ from their column's centre
SPARE = 16
POWER_STEPS = 3
PIECE_ROWS = 32  # fewer, and adding up the products would cost more than forming them
SLAB_VALUES = 2**20
NARROW = 1024  # columns up to which the covariance is formed


class Moments:
    """The mean and covariance of scaled rows, in which no row weighs much more than the others."""

    def __init__(self, pieces: Callable[[], Iterator[Rows]], columns: int) -> None:
        self.pieces = pieces
        lengths = [np.sqrt(_squared_lengths(piece)) for piece in pieces()]
        everything = np.concatenate(lengths)
        cap = 3 * np.quantile(everything, 0.95, method="lower") or everything.max() or 1.0
        self.weights = [(cap / np.maximum(part, cap)).astype(np.float32) for part in lengths]
        self.count = len(everything)
        self.mean, self._products = np.zeros(columns, np.float32), None
        if columns <= NARROW:  # one pass here then stands for all those of the iteration
            self._products = np.zeros((columns, columns), np.float32)
        self.filled = 0.0
        for weights, piece in self._weighted():
            values = piece if isinstance(piece, np.ndarray) else piece.data
            self.filled += np.count_nonzero(values != 0) / (self.count * columns)
            self.mean += weights @ piece / self.count
            if self._products is not None:
                weighted = as_dense(piece) * weights[:, None]
                self._products += weighted.T @ weighted
        self.variance = np.mean(np.minimum(everything, cap) ** 2) - self.mean @ self.mean

    def covariance_times(self, basis: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
        """The product, a few columns at a time, so that a tall basis is never held twice."""
        for start in range(0, basis.shape[1], _slab(len(basis))):
            columns = slice(start, start + _slab(len(basis)))
            part = np.ascontiguousarray(basis[:, columns])
            product = np.outer(-self.count * self.mean, self.mean @ part)
            if self._products is not None:
                product += self._products @ part
            else:
                for weights, piece in self._weighted():
                    product += piece.T @ (weights[:, None] ** 2 * (piece @ part))
            product /= self.count
            yield columns, product
            del part, product

    def _weighted(self) -> Iterator[tuple[np.ndarray, Rows]]:
        return zip(self.weights, self.pieces(), strict=True)


def principal_directions(moments: Moments, count: int | None, seed: int) -> np.ndarray:
    """Columns × directions. With no `count`, as many as explain most of the variance."""
    columns = len(moments.mean)
    width = min(columns, (count or MOST) + SPARE)
    basis = np.random.default_rng(seed).standard_normal((columns, width), np.float32)
    for _ in range(POWER_STEPS):
        for slab, product in moments.covariance_times(basis):
            basis[:, slab] = product
            del product  # before the next is formed
        basis = _orthonormal(basis)
    projected = [basis.T @ product for _, product in moments.covariance_times(basis)]
    variances, rotation = leading_eigenpairs(np.hstack(projected, dtype=np.float64))
    if count is None:
        share = EXPLAINED_IF_FILLED if moments.filled > FILLED else EXPLAINED
        enough = np.searchsorted(np.cumsum(variances), share * moments.variance) + 1
        # Where variance is spread evenly it says nothing of what matters, and little is saved.
        count = MOST if 2 * enough > columns else int(np.clip(enough, FEWEST, MOST))
    return np.ascontiguousarray(_times_in_place(basis, rotation[:, :count]))


def spanning_directions(moments: Moments) -> np.ndarray:
    """Directions that lose nothing of a sample with fewer rows than columns."""
    basis = np.empty((len(moments.mean), moments.count), np.float32)
    filled = 0
    for piece in moments.pieces():
        rows = as_dense(piece)
        basis[:, filled : filled + len(rows)] = rows.T
        filled += len(rows)
    return np.ascontiguousarray(_orthonormal(basis))


def projection_bytes(rows: int, columns: int, directions: int, is_sparse: bool) -> int:
    covariance = 8 * columns**2 if columns <= NARROW else 0
    width = directions + SPARE
    slab = min(width, _slab(columns))
    if is_sparse:
        tall = columns * (width + max(4 * slab, directions)) + 2 * min(rows, MOST_ROWS) * slab
    else:
        tall = columns * (width + max(4 * slab + 3 * PIECE_ROWS, directions))
    return covariance + 4 * tall + 4 * 8 * width**2


def _slab(columns: int) -> int:
    return max(36, SLAB_VALUES // columns)


def _times_in_place(basis: np.ndarray, small: np.ndarray) -> np.ndarray:
    for tile in tiles(*basis.shape):
        basis[tile, : small.shape[1]] = basis[tile] @ small
    return basis[:, : small.shape[1]]


def _orthonormal(basis: np.ndarray) -> np.ndarray:
    """Overwrites `basis`."""
    lengths = np.sqrt(squared_norms(basis.T))
    basis /= np.where(lengths > 0, lengths, 1)
    if not lengths.any():
        return np.eye(len(basis), 1, dtype=np.float32)
    return _times_in_place(basis, whitening(gram([basis]), floor=1e-11))


def _squared_lengths(rows: Rows) -> np.ndarray:
    squares = squared_norms(rows) if isinstance(rows, np.ndarray) else rows.power(2).sum(axis=1)
    return squares.astype(np.float64)
