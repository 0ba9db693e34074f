"""Labels spread over the pool by a random walk with restarts (personalised PageRank)."""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from snugfit.embedding.pool import Pool
from snugfit.execution.engine import Span, spans
from snugfit.learning.experts.protocol import NO_FOLD, Trained, cross_validated
from snugfit.learning.labelled import FOLDS, USUAL_ANCHORS, Capacity, Problem
from snugfit.learning.rows import Batch

RESTART, MOST_RESTART = 0.01, 0.2
STEPS = 20
SLAB = 16  # classes that are solved together
KEPT = 12  # classes for each pool node
MOST_CLASSES = 256  # the work grows with them, and other experts do as well there


class Walk:
    def __init__(self, pool: Pool, restart: float = RESTART) -> None:
        affinity = pool.affinity()
        self.scales = np.maximum(affinity.sum(axis=1), 1e-9)[:, None].astype(np.float32) ** -0.5
        scaling = sparse.diags_array(self.scales[:, 0])
        self.steps = sparse.csc_array(scaling @ affinity @ scaling * np.float32(1 - restart))

    def sources(
        self, nodes: np.ndarray, columns: np.ndarray, weights: np.ndarray, width: int
    ) -> np.ndarray:
        sources = np.zeros((len(self.scales), width), np.float32)
        np.add.at(sources, (nodes, columns), weights)
        return sources

    def mass(self, sources: np.ndarray) -> np.ndarray:
        """Solve (D - (1 - restart)K)x = sources, by conjugate gradients."""
        residual = sources * self.scales
        solution, direction = np.zeros_like(residual), residual.copy()
        squares = np.einsum("ij,ij->j", residual, residual)
        floor = 1e-10 * squares + np.float32(1e-30)  # a solved column must stay as it is
        for _ in range(STEPS):
            image = direction - self.steps @ direction
            length = squares / (np.einsum("ij,ij->j", direction, image) + floor)
            solution += length * direction
            residual -= length * image
            before, squares = squares, np.einsum("ij,ij->j", residual, residual)
            direction *= squares / (before + floor)
            direction += residual
        return solution * self.scales


@dataclass(frozen=True)
class Diffused:
    """For each pool node, the classes that bring it most mass."""

    codes: np.ndarray
    masses: np.ndarray
    rest: np.ndarray  # what each of the others brings, on average
    classes: int
    power: float = 2.0

    def logits(self, rows: Batch) -> np.ndarray:
        averaging, kept = rows.links.averaging(len(self.rest)), self.codes.shape[1]
        if kept == self.classes:
            masses = averaging @ self.masses
        else:
            # Making it dense adds up the entries of a class, far faster than a sparse product.
            linked = averaging.indices
            values = (self.masses.take(linked, axis=0) * averaging.data[:, None]).ravel()
            entries = values, self.codes.take(linked, axis=0).ravel(), averaging.indptr * kept
            masses = sparse.csr_array(entries, (len(rows), self.classes)).toarray()
        masses += (averaging @ self.rest + np.float32(1e-12))[:, None]
        return np.float32(self.power) * np.log(masses, out=masses)


def folds_together(capacity: Capacity) -> int:
    """Narrow products are slow, so with few classes several folds are walked at once."""
    columns = 2 * SLAB * capacity.level // USUAL_ANCHORS
    return max(1, min(FOLDS + 1, columns // capacity.classes))


def train(problem: Problem) -> Trained:
    classes = problem.classes
    # A walk need go no farther than to the next few labels.
    restart = float(np.clip(len(problem.all_codes) / len(problem.pool) / 3, RESTART, MOST_RESTART))
    spread = functools.partial(_spread, problem, Walk(problem.pool, restart), restart)
    if classes > SLAB:
        return cross_validated(problem, functools.partial(_leading_classes, spread, classes))
    folds = [*(fold for fold, _ in problem.scored_folds()), NO_FOLD]
    solved: dict[int, np.ndarray] = {}
    for first, last in spans(len(folds), folds_together(problem.capacity)):
        solved |= dict(zip(folds[first:last], spread(folds[first:last], (0, classes)), strict=True))

    def fit(fold: int) -> Diffused:
        masses = np.ascontiguousarray(solved[fold])
        codes = np.tile(np.arange(classes, dtype=np.int32), (len(masses), 1))
        return Diffused(codes, masses, np.zeros(len(masses), np.float32), classes)

    return cross_validated(problem, fit)


def _spread(
    problem: Problem, walk: Walk, restart: float, folds: list[int], classes: Span
) -> list[np.ndarray]:
    """The mass that these classes bring each node, without the labels of each fold in turn."""
    (first, last), degrees = classes, walk.scales**-2
    sources, levels = [], []
    for fold in folds:
        kept = problem.all_folds != fold
        nodes, codes = problem.all_nodes[kept], problem.all_codes[kept]
        at = (codes >= first) & (codes < last)
        own = walk.sources(nodes[at], codes[at] - first, problem.weights(codes)[at], last - first)
        # As in Poisson learning, or the class with most labels would own all distant nodes.
        sources.append(own - degrees * (own.sum(axis=0) / degrees.sum()))
        levels.append(len(codes) / (problem.classes * restart * degrees.sum()))
    found = np.hsplit(walk.mass(np.hstack(sources)), len(folds))
    return [np.maximum(mass + level, 0) for mass, level in zip(found, levels, strict=True)]


def _leading_classes(
    spread: Callable[[list[int], Span], list[np.ndarray]], classes: int, fold: int
) -> Diffused:
    masses: list[np.ndarray] = []
    owners: list[np.ndarray] = []
    total = np.zeros(1, np.float32)
    for first, last in spans(classes, SLAB):
        (found,) = spread([fold], (first, last))
        total = total + found.sum(axis=1)
        numbers = np.broadcast_to(np.arange(first, last, dtype=np.int32), found.shape)
        joined = np.hstack([*masses, found]), np.hstack([*owners, numbers])
        best = np.argpartition(joined[0], -KEPT, axis=1)[:, -KEPT:]
        masses, owners = ([np.take_along_axis(part, best, 1)] for part in joined)
    rest = np.maximum(total - masses[0].sum(axis=1), 0) / np.float32(classes - KEPT)
    return Diffused(owners[0], np.maximum(masses[0] - rest[:, None], 0), rest, classes)
