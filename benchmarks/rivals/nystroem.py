"""scikit-learn's Nystroem features with a ridge classifier: the rival of `--method nysck`."""

import numpy as np
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import RidgeClassifier

from public_sets import UNLABELLED

BLOCK_ROWS = 8192  # blocks that stay in the cache are faster than one large product


def predict(points: np.ndarray, labels: np.ndarray, seed: int, landmarks: int) -> np.ndarray:
    gamma = 1 / float(points[:: 1 + len(points) // 10_000].var(axis=0).sum())
    mapping = Nystroem(gamma=gamma, n_components=landmarks, random_state=seed).fit(points)
    known = labels != UNLABELLED
    ridge = RidgeClassifier(alpha=0.1).fit(mapping.transform(points[known]), labels[known])
    blocks = (points[start : start + BLOCK_ROWS] for start in range(0, len(points), BLOCK_ROWS))
    return np.concatenate([ridge.predict(mapping.transform(block)) for block in blocks])
