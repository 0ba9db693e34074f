"""Kernel ridge regression with labelled rows as anchors.

Rows that count by direction get a Gaussian kernel. Tables get a Laplace kernel whose columns are
weighted by the fitted function's mean squared slope along each, as in recursive feature machines.
"""

import itertools
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from snugfit.execution.engine import spans
from snugfit.learning.experts.protocol import Trained, class_sums, cross_validated
from snugfit.learning.labelled import Problem
from snugfit.learning.rows import Batch
from snugfit.numerics.distances import DistancesTo, gaussian, padded
from snugfit.numerics.hashing import hash_uniform
from snugfit.numerics.tiling import tiles

GAUSSIAN_WIDTH, LAPLACE_WIDTH = 1.5, 2.0  # for rows of about unit length
PENALTY = 0.1
CONSTANT = 3.0  # lets a class own the far space, as a diffuse class around a compact one does
SLOPE_ROWS, SLOPE_ROUNDS = 512, 2
ROWS_PER_ANCHOR = 12
MOST_COLUMNS = 256
MOST_APPROXIMATE = 2048  # anchors, where not all labels can be: the work grows with their square


@dataclass(frozen=True)
class KernelMachine:
    view: str
    scales: np.ndarray  # of the columns
    anchors: np.ndarray
    is_laplace: bool
    width: float
    weights: np.ndarray
    offsets: np.ndarray

    def kernel(self, squares: np.ndarray) -> np.ndarray:
        """In place."""
        if self.is_laplace:
            np.sqrt(np.maximum(squares, 0, out=squares), out=squares)
        return gaussian(squares, self.width)

    @cached_property
    def _distances(self) -> DistancesTo:
        return DistancesTo(self.anchors)

    def logits(self, rows: Batch) -> np.ndarray:
        distances = self._distances
        points = padded(rows.view(self.view) * self.scales, distances.matrix.dtype)
        logits = np.empty((len(points), len(self.offsets)), np.float32)
        for tile in tiles(len(points), len(distances)):
            np.matmul(self.kernel(distances.of_padded(points[tile])), self.weights, logits[tile])
        return np.add(logits, self.offsets, out=logits)


def anchor_count(rows: int, most: int) -> int:
    return rows if rows <= most else min(most, MOST_APPROXIMATE)


def train(problem: Problem) -> Trained:
    geometry, most = problem.rows.geometry, problem.capacity.anchors
    is_table = bool(geometry.point_scale)
    is_narrow = geometry.wide.form == "values" and geometry.wide.columns <= MOST_COLUMNS
    affords_wide = geometry.wide.form == "direction" and most > problem.capacity.level
    view = "columns" if (is_table and is_narrow) or affords_wide else "points"
    variances = problem.random[:1024].view(view).var(axis=0) + np.float32(1e-12)
    order = np.argsort(hash_uniform(np.arange(len(problem.codes)), problem.seed + 2))

    def fit(fold: int) -> KernelMachine:
        kept = order[problem.folds[order] != fold][: ROWS_PER_ANCHOR * problem.capacity.level]
        points, codes = problem.rows[kept].view(view), problem.codes[kept]
        scales = np.full(points.shape[1], variances.sum() ** -0.5 if is_table else 1, np.float32)
        width = LAPLACE_WIDTH if is_table else GAUSSIAN_WIDTH
        machine = KernelMachine(view, scales, points[:0], is_table, width, points[:0], scales[:0])
        for _ in range(SLOPE_ROUNDS if is_table else 0):
            few = slice(min(most, SLOPE_ROWS))
            slopes = _mean_squared_slopes(_solved(problem, machine, points[few], codes[few]))
            scales = (slopes + 1e-6 * slopes.max() + 1e-30) ** 0.375
            machine = replace(
                machine, scales=(scales / np.sqrt(scales**2 @ variances)).astype("f4")
            )
        return _solved(problem, machine, points, codes)

    return cross_validated(problem, fit)


def _solved(
    problem: Problem, machine: KernelMachine, points: np.ndarray, codes: np.ndarray
) -> KernelMachine:
    """The first rows are the anchors. Any further ones count through Nyström's approximation."""
    from scipy.linalg import lapack

    points, weights = points * machine.scales, problem.weights(codes)
    anchors = points[: anchor_count(len(points), problem.capacity.anchors)]
    is_exact = len(points) == len(anchors)
    distances = DistancesTo(anchors if is_exact else anchors.astype(np.float64))
    system = machine.kernel(distances(anchors))
    system += CONSTANT
    if is_exact:
        np.fill_diagonal(system, 1 + CONSTANT + PENALTY / weights)
        targets = ((codes[:, None] == np.arange(problem.classes)) - problem.shares).astype("f4")
    else:
        system *= PENALTY
        targets = np.zeros((len(anchors), problem.classes))
        # Each step also passes over the whole system, so it takes many rows.
        for tile in itertools.starmap(slice, spans(len(points), max(256, len(anchors) // 2))):
            columns = machine.kernel(distances(points[tile]))
            columns += CONSTANT
            targets += (class_sums(codes[tile], weights[tile], problem.classes) @ columns).T
            columns *= weights[tile, None] ** 0.5
            system += columns.T @ columns
            del columns
        targets -= np.outer(targets.sum(axis=1), problem.shares)
        system[np.diag_indices(len(system))] += 1e-4 + 1e-12 * system.trace()
    solve = lapack.get_lapack_funcs("posv", [system])
    found = solve(system.T, targets, overwrite_a=True)[1]  # the penalty keeps it definite
    offsets = problem.shares + CONSTANT * found.sum(axis=0)
    return replace(
        machine, anchors=anchors, weights=found.astype("f4"), offsets=offsets.astype("f4")
    )


def _mean_squared_slopes(machine: KernelMachine) -> np.ndarray:
    anchors = machine.anchors
    lengths = np.sqrt(np.maximum(DistancesTo(anchors)(anchors), 0))
    pulls = np.where(lengths > 2e-3, np.exp(-lengths / machine.width) / (lengths + 1e-9), 0)
    total = np.zeros(anchors.shape[1])
    for weights in machine.weights.T[:16]:  # some classes tell enough of the columns
        slopes = pulls @ (anchors * weights[:, None]) - anchors * (pulls @ weights)[:, None]
        total += np.einsum("ij,ij->j", slopes, slopes)
    return total * machine.scales**2
