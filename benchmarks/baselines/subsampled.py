"""The dense cluster kernel (ClusK) on as many rows as a budget holds: all the labelled rows, and
unlabelled ones picked at random (RandSub) or near an estimate of the boundary (SmartSub)."""

import math

import numpy as np
from scipy.linalg import eigh
from sklearn.metrics.pairwise import euclidean_distances, rbf_kernel
from sklearn.model_selection import GridSearchCV
from sklearn.svm import SVC

from public_sets import UNLABELLED, Matrix

BYTES_PER_ENTRY = 16  # the kernel and its eigenvectors, at the paper's 8 bytes a number
SPARE_LEADING = 9
SMALLEST_EIGENVALUE = 1e-6
BLOCK_ROWS = 4096


def rows_within(budget: int) -> int:
    return math.isqrt(budget // BYTES_PER_ENTRY)


def random_subset(points: Matrix, labels: np.ndarray, rows: int, seed: int) -> np.ndarray:
    # A stream of its own, or the order would be that of the label draw.
    return _cluster_kernel(
        points, labels, rows, np.random.default_rng([seed, 1]).random(len(labels))
    )


def smart_subset(points: Matrix, labels: np.ndarray, rows: int, estimate: np.ndarray) -> np.ndarray:
    """`estimate` is what `random_subset` gave."""
    return _cluster_kernel(points, labels, rows, np.abs(estimate))


def _cluster_kernel(
    points: Matrix, labels: np.ndarray, rows: int, priority: np.ndarray
) -> np.ndarray:
    """Decision values of all rows, from the labelled ones and those of lowest `priority`."""
    known = labels != UNLABELLED
    chosen, count = np.argsort(np.where(known, -np.inf, priority))[:rows], known.sum()
    points = points.astype(np.float32)
    subset = points[chosen]
    # σ² is a quarter of the median squared distance.
    gamma = 2 / float(np.median(euclidean_distances(subset[: min(count, 1000)], squared=True)))
    affinity = rbf_kernel(subset, gamma=gamma)
    scales = 1 / np.sqrt(affinity.sum(axis=1))
    affinity *= scales
    affinity *= scales[:, None]
    values, vectors = eigh(affinity.T, overwrite_a=True, driver="evd")
    values, vectors = values[values > SMALLEST_EIGENVALUE], vectors[:, values > SMALLEST_EIGENVALUE]

    leading = np.arange(len(values))[::-1] < count + SPARE_LEADING
    samples = vectors * np.sqrt(np.where(leading, np.sqrt(values), values**2))  # poly-step
    samples /= np.linalg.norm(samples, axis=1, keepdims=True)
    kernel = samples @ samples[:count].T
    svm = GridSearchCV(SVC(kernel="precomputed"), {"C": [0.3, 1, 3, 10, 30]}, cv=3)
    inside = svm.fit(kernel[:count], labels[chosen[:count]]).decision_function(kernel)

    # Other rows get K̃K⁻¹v, as in the paper, with K⁻¹ = D^-½ U Λ⁻¹ Uᵀ D^-½.
    intercept = svm.best_estimator_.intercept_[0]
    weights = scales * (vectors @ ((scales * (inside - intercept)) @ vectors / values))
    blocks = (points[start : start + BLOCK_ROWS] for start in range(0, len(labels), BLOCK_ROWS))
    scores = np.concatenate([rbf_kernel(block, subset, gamma) @ weights for block in blocks])
    scores += intercept
    scores[chosen] = inside
    return scores
