"""scikit-learn's LabelSpreading, on its own exact neighbours or on those of FAISS."""

from collections.abc import Callable

import numpy as np
from sklearn.semi_supervised import LabelSpreading

from rivals import NEIGHBOURS


def predict(points: np.ndarray, labels: np.ndarray, seed: int) -> np.ndarray:
    from sklearn.neighbors import kneighbors_graph

    graph = kneighbors_graph(points, NEIGHBOURS, n_jobs=-1)
    return _spread(points, labels, lambda *_: graph.maximum(graph.T))


def predict_with_faiss(points: np.ndarray, labels: np.ndarray, seed: int) -> np.ndarray:
    from rivals.faiss_graph import faiss_graph

    return _spread(points, labels, lambda *_: faiss_graph(points, seed))


def _spread(points: np.ndarray, labels: np.ndarray, kernel: Callable[..., object]) -> np.ndarray:
    return LabelSpreading(kernel, alpha=0.99, max_iter=100).fit(points, labels).transduction_
