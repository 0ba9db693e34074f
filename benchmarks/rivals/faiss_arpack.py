"""The cluster kernel as a short script: FAISS IVF, ARPACK and LinearSVC."""

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import eigsh
from sklearn.preprocessing import normalize
from sklearn.svm import LinearSVC

from public_sets import UNLABELLED
from rivals.faiss_graph import faiss_graph

EIGENPAIRS = 50
TOLERANCE = 1e-3
SHIFT = 0.003


def predict(points: np.ndarray, labels: np.ndarray, seed: int) -> np.ndarray:
    graph = faiss_graph(points, seed)
    roots = np.sqrt(graph.sum(axis=1))
    scales = sparse.diags_array(1 / roots)
    start = np.random.default_rng(seed).standard_normal(len(points), np.float32)
    values, vectors = eigsh(
        scales @ graph @ scales, EIGENPAIRS, which="LA", tol=TOLERANCE, v0=start
    )
    # It gets snugfit's `green` transfer, which is far more accurate on graphs than the paper's.
    constant = roots / np.linalg.norm(roots)
    vectors -= np.outer(constant, constant @ vectors)
    samples = normalize(vectors / (1 - values + SHIFT), copy=False)
    known = labels != UNLABELLED
    return LinearSVC(random_state=seed).fit(samples[known], labels[known]).predict(samples)
