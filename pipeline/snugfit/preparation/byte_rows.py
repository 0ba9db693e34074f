"""Projecting 8-bit rows in single precision, which is exact where the directions lie on a grid."""

from dataclasses import dataclass

import numpy as np

from snugfit.preparation.scaling import DenseScaling, Scaling

MOST_TURN = 0.02  # radians by which rounding may turn a direction: less than its sampling error


def on_grid(directions: np.ndarray) -> np.ndarray:
    """Unit directions, rounded if that hardly turns them."""
    rounded = _rounded(directions, margin=1.1)  # rounding must not call for a coarser grid
    is_close = np.linalg.norm(rounded - directions, axis=0).max() < MOST_TURN
    return rounded if is_close else directions


def _rounded(directions: np.ndarray, margin: float = 1.0) -> np.ndarray:
    """To a step at which every partial sum of a product with bytes fits float32's 24 bits."""
    reach = 256 * (np.abs(directions).sum(axis=0) + np.abs(directions.sum(axis=0))) / 2
    step = np.ldexp(1.0, np.frexp(margin * reach)[1] - 24)
    return np.rint(directions / step) * step


@dataclass(frozen=True)
class ByteProjection:
    matrix: np.ndarray
    of_centre: np.ndarray

    @classmethod
    def of(cls, scaling: Scaling, directions: np.ndarray) -> ByteProjection | None:
        """The scaling and the projection as one product, if that is exact."""
        if not isinstance(scaling, DenseScaling) or scaling.cosine or len(scaling.knee):
            return None
        matrix = scaling.gain[:, None] * directions if directions.size else None
        if matrix is None or not np.array_equal(_rounded(matrix), matrix):
            return None
        return cls(matrix.astype(np.float32), scaling.centre @ matrix)

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        return rows.astype(np.float32) @ self.matrix - self.of_centre
