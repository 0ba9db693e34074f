"""Models that see the labelled rows only."""

import numpy as np
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import SVC

from public_sets import UNLABELLED
from scoring import Scorer


def nearest_neighbour(points: np.ndarray) -> Scorer:
    def score(labels: np.ndarray) -> np.ndarray:
        known = labels != UNLABELLED
        return KNeighborsClassifier(1).fit(points[known], labels[known]).predict(points) - 0.5

    return score


def gaussian_svm(points: np.ndarray) -> Scorer:
    """With scikit-learn's default width and C."""

    def score(labels: np.ndarray) -> np.ndarray:
        known = labels != UNLABELLED
        return SVC().fit(points[known], labels[known]).decision_function(points)

    return score
