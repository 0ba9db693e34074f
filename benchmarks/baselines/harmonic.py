"""Harmonic functions and class mass normalisation (Zhu, Ghahramani and Lafferty, 2003)."""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import laplacian
from scipy.sparse.linalg import cg
from sklearn.neighbors import kneighbors_graph

from public_sets import UNLABELLED
from scoring import Scorer

NEIGHBOURS = 10
LEAK = 1e-6  # keeps the system regular where a component of the graph has no label


class HarmonicField:
    def __init__(self, points: np.ndarray) -> None:
        weights = sparse.csr_array(kneighbors_graph(points, NEIGHBOURS, mode="distance"))
        weights.data = np.exp(-(weights.data**2) / (2 * np.mean(weights.data**2)))
        self.laplacian = sparse.csr_array(laplacian(weights.maximum(weights.T)))

    def solve(self, labels: np.ndarray) -> np.ndarray:
        """For each class, the chance that a walk from a row meets that label first."""
        hidden = labels == UNLABELLED
        field = (labels[:, None] == np.arange(2)).astype(np.float64)
        coupling = self.laplacian[hidden]
        system = coupling[:, hidden] + LEAK * sparse.eye_array(hidden.sum())
        jacobi = sparse.diags_array(1 / system.diagonal())
        for column, pull in enumerate(-(coupling @ field).T):
            field[hidden, column], unconverged = cg(system, pull, rtol=1e-8, M=jacobi)
            if unconverged:
                raise RuntimeError("The harmonic solution did not converge.")
        return field


def harmonic(points: np.ndarray) -> Scorer:
    field = HarmonicField(points)
    return lambda labels: field.solve(labels) @ [-1, 1]


def class_mass_normalised(points: np.ndarray) -> Scorer:
    """Each class is scaled to its share of the labels. That moves the threshold, not the order."""
    field = HarmonicField(points)

    def score(labels: np.ndarray) -> np.ndarray:
        hidden, values = labels == UNLABELLED, field.solve(labels)
        counts = np.bincount(labels[~hidden]) + 1
        return values * (counts / values[hidden].sum(axis=0)) @ [-1, 1]

    return score
