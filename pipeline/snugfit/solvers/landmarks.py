"""The Gaussian kernel against landmark rows: what the three dense methods share."""

import functools
from dataclasses import dataclass

import numpy as np

from snugfit.execution.engine import Engine, Span
from snugfit.execution.rows import RowBlocks, drawn
from snugfit.numerics.distances import DistancesTo, gaussian
from snugfit.numerics.linear_algebra import whitening
from snugfit.numerics.tiling import tiles
from snugfit_storage.store.records import Record
from snugfit_storage.store.rowarray import RowArray

SMALLEST_EIGENVALUE = 1e-7  # relative: below it a float32 kernel holds only rounding


@dataclass(frozen=True)
class KernelEmbedding:
    """u(x) ∝ k(x, landmarks) @ weights. The factor, a power of x's degree, cancels in unit rows."""

    landmarks: np.ndarray
    width: float  # 2σ²
    weights: np.ndarray
    eigenvalues: np.ndarray

    def __call__(self, points: np.ndarray) -> np.ndarray:
        distances = DistancesTo(self.landmarks)
        values = np.empty((len(points), len(self.eigenvalues)), np.float32)
        for tile in tiles(len(points), len(self.landmarks) // 2 + points.shape[1]):
            squares = distances(points[tile])
            squares -= squares.min(axis=1, keepdims=True)  # so a distant row does not underflow
            np.matmul(gaussian(squares, self.width), self.weights, out=values[tile])
        return values


@dataclass(frozen=True)
class RowSubset:
    """The rows that the eigenpairs are computed from: a random share of the reduced rows."""

    reduced: RowArray
    blocks: RowBlocks
    share: float
    seed: int

    @property
    def spans(self) -> list[Span]:
        """Stretches of input that each hold about a block of these rows, or fewer."""
        merged = max(1, min(int(0.5 / self.share), len(self.blocks) // 8))
        return RowBlocks(self.blocks.rows, merged * self.blocks.block_rows).spans

    def read(self, span: Span) -> np.ndarray:
        if self.share >= 1:
            return self.reduced.read(*span)
        steps = range(span[0], span[1], self.blocks.block_rows)
        stretches = ((start, min(span[1], start + self.blocks.block_rows)) for start in steps)
        return np.concatenate(
            [self.reduced.take(drawn(s, self.share, self.seed)) for s in stretches]
        )


@dataclass(frozen=True)
class LandmarkKernel:
    """K ≈ GGᵀ for G = k(rows, landmarks) @ whitener."""

    landmarks: np.ndarray
    width: float
    whitener: np.ndarray

    @classmethod
    def of(cls, landmarks: np.ndarray, width: float, rank: int | None = None) -> LandmarkKernel:
        inner = gaussian(DistancesTo(landmarks.astype(np.float64))(landmarks), width)
        return cls(landmarks, width, whitening(inner, 1e-6, rank).astype(np.float32))

    def features(self, points: np.ndarray, combine: np.ndarray | None = None) -> np.ndarray:
        """G, or G @ `combine`."""
        weights = self.whitener if combine is None else (self.whitener @ combine).astype(np.float32)
        distances = DistancesTo(self.landmarks)
        features = np.empty((len(points), *weights.shape[1:]), np.float32)
        for tile in tiles(len(points), len(self.landmarks) // 2 + points.shape[1]):
            features[tile] = gaussian(distances(points[tile]), self.width) @ weights
        return features

    def feature_sums(self, engine: Engine, rows: RowSubset) -> np.ndarray:
        """Gᵀ1, from which the degrees follow in linear time: d = G(Gᵀ1)."""
        sums = engine.total("sums", functools.partial(_column_sums, self, rows), rows.spans)
        return sums["sums"] @ self.whitener


def inverse_root_degrees(degrees: np.ndarray) -> np.ndarray:
    """A row's affinity to itself is 1, though the estimate can come out below it."""
    return 1 / np.sqrt(np.maximum(degrees, 1))


def landmark_bytes(landmarks: int, dimensions: int, rank: int) -> int:
    return 4 * landmarks * (3 * dimensions + 2 * rank)


def _column_sums(kernel: LandmarkKernel, rows: RowSubset, span: Span) -> Record:
    points, distances = rows.read(span), DistancesTo(kernel.landmarks)
    sums = np.zeros(len(distances))
    for tile in tiles(len(points), len(distances) + points.shape[1]):
        sums += gaussian(distances(points[tile]), kernel.width).sum(axis=0)
    return {"sums": sums}
