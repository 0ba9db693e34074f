"""The classifier of format 1 runs, which predicts as it did until `classify` replaces it."""

from dataclasses import dataclass

import numpy as np

from snugfit.embedding.model import DataSummary
from snugfit.learning.calibration import softmax
from snugfit.numerics.distances import DistancesTo, bounded, gaussian
from snugfit.numerics.tiling import tiles
from snugfit_storage.store.rowarray import RowArray


@dataclass(frozen=True)
class SamplesAndPoints:
    """Stored or in memory."""

    samples: RowArray
    points: RowArray
    width: int = 0  # beyond the usual

    def __getitem__(self, rows: slice) -> SamplesAndPoints:
        return SamplesAndPoints(self.samples[rows], self.points[rows])


@dataclass(frozen=True)
class FirstClassifier:
    """Logits are linear in the virtual samples, the kernel to the anchors, and the reduced row."""

    sample_weights: np.ndarray
    anchor_weights: np.ndarray  # empty, like `point_weights`, where only the samples are used
    point_weights: np.ndarray
    offsets: np.ndarray
    anchors: np.ndarray  # labelled reduced rows
    anchor_samples: np.ndarray  # scaled so that a product with samples is a cosine
    width: float
    point_scale: float
    label_radius: float  # the squared distance within which labels of a class find each other
    longest_point: float
    # Each ramp is the value at which it gives 0, and that at which it gives 1.
    label_ramp: tuple[float, float]
    data_ramp: tuple[float, float]
    likeness_ramp: tuple[float, float]
    least_reach: float
    data_summary: DataSummary

    def __call__(self, rows: SamplesAndPoints) -> tuple[np.ndarray, np.ndarray]:
        """The probabilities, and the novelty."""
        samples, points = rows.samples[:], rows.points[:]
        logits, gaps = self.logits(samples, points)
        reach = np.maximum(self.reach(samples, points, gaps), self.least_reach)[:, None]
        return reach * softmax(logits) + (1 - reach) / len(self.offsets), 1 - reach[:, 0]

    def logits(self, samples: np.ndarray, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The logits, and each row's squared distance to the nearest anchor."""
        logits = samples[:, : len(self.sample_weights)] @ self.sample_weights + self.offsets
        distances, gaps = DistancesTo(self.anchors), np.empty(len(points), np.float32)
        for tile in tiles(len(points), len(self.anchors) + points.shape[1]):
            squares = distances(points[tile])
            gaps[tile] = squares[np.arange(len(squares)), squares.argmin(axis=1)]
            if self.anchor_weights.size:
                logits[tile] += gaussian(squares, self.width) @ self.anchor_weights
                linear = bounded(points[tile] * self.point_scale, float(self.longest_point))
                logits[tile] += linear @ self.point_weights
        return logits, gaps

    def reach(self, samples: np.ndarray, points: np.ndarray, gaps: np.ndarray) -> np.ndarray:
        """From 0 to 1: a row is reached if it lies near a label, or in the data and like one."""
        radius, data_summary = max(self.label_radius, 1e-30), self.data_summary
        reach = _ramp(np.minimum(gaps, 3 * radius) / radius, self.label_ramp)
        doubtful, data = np.flatnonzero(reach < 1), DistancesTo(data_summary.points)
        for tile in tiles(len(doubtful), len(self.anchors) + len(data)):
            rows = doubtful[tile]
            likeness = samples[rows, : self.anchor_samples.shape[1]] @ self.anchor_samples.T
            inside = _ramp(data(points[rows]).min(axis=1) / data_summary.radius, self.data_ramp)
            inside = inside * _ramp(likeness.max(axis=1), self.likeness_ramp)
            reach[rows] = np.maximum(reach.take(rows), inside)
        return reach


def _ramp(values: np.ndarray, ends: tuple[float, float]) -> np.ndarray:
    zero_at, one_at = map(float, ends)
    return np.clip((values - zero_at) / (one_at - zero_at), 0, 1)
