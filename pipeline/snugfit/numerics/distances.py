"""Lengths, squared distances and the Gaussian kernel."""

import numpy as np
from numpy.typing import DTypeLike

from snugfit.numerics.tiling import tiles

FAR_FROM_ZERO = 4  # in squared spreads: nearer targets lose about two bits by staying in place


def squared_norms(rows: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", rows, rows)


def unit_rows(rows: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
    """Rows scaled to length 1. Zero rows stay zero."""
    lengths = np.sqrt(squared_norms(rows))
    return np.divide(rows, np.where(lengths > 0, lengths, 1)[:, None], out=out)


def bounded(rows: np.ndarray, longest: float) -> np.ndarray:
    """Rows cut to a length that ordinary ones stay under, so that no outlier steers a fit."""
    return rows * (longest / np.maximum(np.sqrt(squared_norms(rows)), longest))[:, None]


def padded(
    rows: np.ndarray, dtype: DTypeLike = np.float32, origin: np.ndarray | None = None
) -> np.ndarray:
    """Each row as [x, 1, ‖x‖²], counted from `origin`."""
    joined = np.empty((len(rows), rows.shape[1] + 2), dtype)
    if origin is None:
        joined[:, :-2] = rows
    else:
        np.subtract(rows, origin, out=joined[:, :-2])
    joined[:, -2] = 1
    joined[:, -1] = squared_norms(joined[:, :-2])
    return joined


def middle_of_few(rows: np.ndarray) -> np.ndarray:
    """A median, which no outlier moves."""
    few = rows[:: len(rows) // 5 + 1]
    return np.sort(few, axis=0)[len(few) // 2]


class DistancesTo:
    """Squared distances to fixed targets, as one matrix product.

    The product cancels where the targets are far from zero for their spread, so both sides are
    then moved next to them. `stretch` multiplies the distances to each target.
    """

    def __init__(self, targets: np.ndarray, stretch: np.ndarray | float = 1.0) -> None:
        middle, few = middle_of_few(targets), targets[:: len(targets) // 9 + 1]
        spread = np.sort(squared_norms(few - middle))[(len(few) - 1) // 2]
        self.origin = middle if middle @ middle > FAR_FROM_ZERO * spread else None
        moved = targets if self.origin is None else targets - middle
        stretch = np.asarray(stretch, targets.dtype)
        self.matrix = np.empty((len(targets), targets.shape[1] + 2), targets.dtype)
        np.multiply(moved, -2 * stretch.reshape(-1, 1), out=self.matrix[:, :-2])
        self.matrix[:, -2] = squared_norms(moved) * stretch
        self.matrix[:, -1] = stretch

    def __len__(self) -> int:
        return len(self.matrix)

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        """Rounding can leave a distance slightly below zero."""
        return padded(rows, self.matrix.dtype, self.origin) @ self.matrix.T

    def of_padded(self, rows: np.ndarray) -> np.ndarray:
        """For rows that meet many sets of targets, and were padded once."""
        return rows @ self.matrix.T if self.origin is None else self(rows[:, :-2])

    def nearest(self, rows: np.ndarray) -> np.ndarray:
        nearest = np.empty(len(rows), np.int64)
        for tile in tiles(len(rows), len(self) + rows.shape[1]):
            nearest[tile] = self(rows[tile]).argmin(axis=1)
        return nearest


def gaussian(squared_distances: np.ndarray, width: float) -> np.ndarray:
    """exp(-d²/width), in place. The floor keeps slow subnormal numbers out of later products."""
    squared_distances *= -1 / float(width)
    np.clip(squared_distances, -40, 0, out=squared_distances)
    return np.exp(squared_distances, out=squared_distances)
