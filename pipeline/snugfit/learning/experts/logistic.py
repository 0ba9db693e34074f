"""Multinomial logistic regression on all columns.

The solver is L-BFGS in single precision on whitened features, which takes some twenty steps.
"""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from snugfit.learning.calibration import fit_calibration, softmax
from snugfit.learning.experts.protocol import NO_FOLD, Trained
from snugfit.learning.labelled import Problem
from snugfit.learning.rows import Batch
from snugfit.numerics.linear_algebra import leading_eigenpairs
from snugfit.numerics.tiling import tiles
from snugfit_storage.inputs.source import Rows

PENALTIES = (0.1, 0.5, 0.02)  # the usual one first
STEPS, HISTORY, PROGRESS = 30, 4, 1e-3
POINT_SCALE = 0.4  # of the reduced rows, beside sparse wide ones
CHEAP = 2**29  # rows × columns × classes up to which the penalty is chosen


@dataclass(frozen=True)
class Logistic:
    """On the wide rows, the reduced ones or both. Either part may be empty."""

    columns: np.ndarray
    column_weights: np.ndarray
    point_weights: np.ndarray
    offsets: np.ndarray

    def logits(self, rows: Batch) -> np.ndarray:
        logits = np.tile(self.offsets, (len(rows), 1))
        if len(self.columns):
            wide = rows.columns
            wide = wide if len(self.columns) == wide.shape[1] else wide[:, self.columns]
            logits += wide @ self.column_weights
        if len(self.point_weights):
            logits += rows.points @ self.point_weights
        return logits


def train(problem: Problem) -> Trained:
    features, columns, scale, point_columns = _features(problem)
    features, rotation, spreads = _whitened(features, problem.capacity.level)
    truth = problem.codes[problem.held]

    def held_out(penalty: float) -> tuple[float, float, np.ndarray]:
        logits = np.empty((len(truth), problem.classes), np.float32)
        for fold, places in problem.scored_folds():
            solved = _solve(problem, features, spreads, penalty, fold)
            logits[places] = features[problem.held[places]] @ solved[:-1] + solved[-1]
        loss = fit_calibration(logits, truth).loss
        return loss + (0 if penalty == PENALTIES[0] else 1), penalty, logits

    best = held_out(PENALTIES[0])
    if len(truth) >= 20 and features.size * problem.classes <= CHEAP:
        for penalty in PENALTIES[1:]:
            if (trial := held_out(penalty))[0] < best[0]:
                best = trial
                break
    solved = _solve(problem, features, spreads, best[1], NO_FOLD)
    weights = solved[:-1] if rotation is None else rotation(solved[:-1])
    on_points = weights[:point_columns] * (POINT_SCALE if len(columns) else 1)
    scorer = Logistic(columns, scale * weights[point_columns:], on_points, solved[-1])
    return Trained(scorer, best[2])


def _features(problem: Problem) -> tuple[Rows, np.ndarray, np.float32, int]:
    """The features, the wide columns among them, their scale, and how many reduced ones lead."""
    rows, layout = problem.rows, problem.rows.geometry.wide
    room = problem.capacity.values // problem.classes
    too_large = layout.form != "entries" and (
        layout.columns > room or len(rows) * layout.columns > 8 * problem.capacity.values
    )
    if not layout.width or too_large:
        return rows.points, np.empty(0, np.int64), np.float32(1), rows.points.shape[1]
    sample, wide = problem.random[:1024].columns, layout.decode(rows.packed_wide)
    variance = (sample * sample).sum() / sample.shape[0] - np.sum(sample.mean(axis=0) ** 2)
    scale = np.float32(max(variance, 1e-12) ** -0.5)
    wide *= scale
    if isinstance(wide, np.ndarray):
        return wide, np.arange(layout.columns), scale, 0
    # Few labels have seen few of a sparse row's columns. The reduced rows speak for the others.
    counts = np.bincount(wide.indices, minlength=layout.columns)
    columns = np.sort(np.argsort(-counts, kind="stable")[: min(room, np.count_nonzero(counts))])
    joined = sparse.hstack(
        [sparse.csr_array(POINT_SCALE * rows.points), wide[:, columns]], format="csr"
    )
    return joined, columns, scale, rows.points.shape[1]


def _whitened(
    features: Rows, most: int
) -> tuple[Rows, Callable[[np.ndarray], np.ndarray] | None, np.ndarray]:
    """Rotated to their principal axes where that is cheap, with the way back and their squares."""
    count, width = features.shape
    if min(count, width) > most or (width <= count and sparse.issparse(features)):
        return features, None, np.asarray((features * features).sum(axis=0))
    if width <= count:
        values, axes = leading_eigenpairs(
            features.T @ features + np.float32(1e-6) * np.eye(width, dtype="f4")
        )
        return features @ axes, lambda weights: axes @ weights, np.maximum(values, 0)
    products = features @ features.T
    products = products if isinstance(products, np.ndarray) else products.toarray()
    values, vectors = leading_eigenpairs(
        products + np.float32(1e-6) * np.eye(count, dtype="f4"), floor=1e-5
    )
    roots = np.sqrt(values)
    return vectors * roots, lambda weights: features.T @ (vectors / roots @ weights), values


def _solve(
    problem: Problem, features: Rows, spreads: np.ndarray, penalty: float, fold: int
) -> np.ndarray:
    """The weights, and below them the offsets."""
    kept = problem.folds != fold
    codes, classes = problem.codes, problem.classes
    weights = np.zeros(len(codes), np.float32)
    weights[kept] = problem.weights(codes[kept])
    curvature = 0.3 * spreads / classes + penalty, [0.3 * len(codes) / classes]
    scales = np.concatenate(curvature, dtype=np.float32)[:, None] ** -0.5
    parts = [(tile, features[tile]) for tile in tiles(len(codes), max(classes // 2, 1))]

    def objective(scaled: np.ndarray) -> tuple[float, np.ndarray]:
        solved = scaled * scales
        gradient = np.float32(penalty) * solved
        gradient[-1] = 0
        loss = float(np.vdot(gradient, solved)) / 2
        for tile, part in parts:
            chances = softmax(part @ solved[:-1] + solved[-1])
            own = np.arange(len(chances)), codes[tile]
            loss -= float(weights[tile] @ np.log(chances[own]))
            chances[own] -= 1
            chances *= weights[tile, None]
            gradient[:-1] += part.T @ chances
            gradient[-1] += chances.sum(axis=0)
        return loss, gradient * scales

    return _minimise(objective, np.zeros((len(scales), classes), np.float32)) * scales


def _minimise(
    objective: Callable[[np.ndarray], tuple[float, np.ndarray]], point: np.ndarray
) -> np.ndarray:
    history: deque[tuple[np.ndarray, np.ndarray, float]] = deque(maxlen=HISTORY)
    loss, gradient = objective(point)
    for _ in range(STEPS):
        direction, shares = -gradient, []
        for step, change, product in reversed(history):
            shares.append(np.vdot(step, direction) / product)
            direction -= shares[-1] * change
        if history:
            direction *= history[-1][2] / np.vdot(history[-1][1], history[-1][1])
        for (step, change, product), share in zip(history, reversed(shares), strict=True):
            direction += (share - np.vdot(change, direction) / product) * step
        for _ in range(8):
            new_loss, new_gradient = objective(point + direction)
            if new_loss <= loss + 1e-4 * np.vdot(gradient, direction):
                break
            direction /= 3
        else:
            break
        point, change = point + direction, new_gradient - gradient
        if (product := float(np.vdot(direction, change))) <= 0 or loss - new_loss < PROGRESS * loss:
            break
        history.append((direction, change, product))
        loss, gradient = new_loss, new_gradient
    return point
