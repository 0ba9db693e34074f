"""GraphLearning's Poisson learning (Calder, Cook, Thorpe and Slepčev, 2020)."""

import graphlearning
import numpy as np

from public_sets import UNLABELLED
from rivals import NEIGHBOURS


def predict(points: np.ndarray, labels: np.ndarray, seed: int) -> np.ndarray:
    known = np.flatnonzero(labels != UNLABELLED)
    graph = graphlearning.weightmatrix.knn(points, NEIGHBOURS)
    model = graphlearning.ssl.poisson(graph, solver="gradient_descent", max_iter=300)
    return model.fit_predict(known, labels[known])
