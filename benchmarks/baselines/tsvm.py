"""A linear transductive SVM: Joachims's label switching (1999), with the squared hinge, the Newton
steps and the many switches at once of Sindhwani and Keerthi (2006).

It minimises, over w and the signs y of the u unlabelled rows,
    REGULARISATION/2 ‖w‖² + 1/2l Σ_labelled hinge(y w·x)² + weight/2u Σ_unlabelled hinge(y w·x)²
with the share of positive signs held at that of the l labels, while the weight rises to 1.
"""

import numpy as np
from scipy.linalg import solve

from public_sets import UNLABELLED
from scoring import Scorer

REGULARISATION = 0.3
UNLABELLED_WEIGHTS = np.geomspace(1e-3, 1, 8)


def transductive_svm(points: np.ndarray) -> Scorer:
    # The constant column is large so that the intercept is hardly penalised.
    design = np.column_stack([points, np.full(len(points), 10.0)])

    def score(labels: np.ndarray) -> np.ndarray:
        known, hidden = labels != UNLABELLED, np.flatnonzero(labels == UNLABELLED)
        signs, costs = np.where(labels == 1, 1.0, -1.0), known / known.sum()
        w = squared_hinge_svm(design, signs, costs, np.zeros(design.shape[1]))
        positives = round(len(hidden) * labels[known].mean())
        signs[hidden[np.argsort(-design[hidden] @ w)[:positives]]] = 1
        for weight in UNLABELLED_WEIGHTS:
            costs[hidden] = weight / len(hidden)
            while True:  # every switch lowers the objective, so this ends
                w = squared_hinge_svm(design, signs, costs, w)
                switched = hidden[pairs_to_switch((design @ w)[hidden], signs[hidden])]
                if not len(switched):
                    break
                signs[switched] *= -1
        return design @ w

    return score


def pairs_to_switch(outputs: np.ndarray, signs: np.ndarray) -> np.ndarray:
    """The lowest positives and the highest negatives, while they are in the wrong order."""
    order = np.argsort(outputs)
    low, high = order[signs[order] > 0], order[signs[order] < 0][::-1]
    most = min(len(low), len(high))
    count = np.count_nonzero(outputs[low[:most]] < outputs[high[:most]] - 1e-9)
    return np.concatenate([low[:count], high[:count]])


def squared_hinge_svm(
    design: np.ndarray, signs: np.ndarray, costs: np.ndarray, w: np.ndarray
) -> np.ndarray:
    """Newton's method from `w`: each step is a ridge regression on the rows inside the margin."""

    def objective(w: np.ndarray) -> float:
        return REGULARISATION * w @ w + costs @ np.maximum(1 - signs * (design @ w), 0) ** 2

    while True:
        inside = (signs * (design @ w) < 1) & (costs > 0)
        roots = np.sqrt(costs[inside])
        weighted = design[inside] * roots[:, None]
        hessian = weighted.T @ weighted + REGULARISATION * np.eye(len(w))
        step = solve(hessian, weighted.T @ (roots * signs[inside]), assume_a="pos") - w
        before = objective(w)
        while (after := objective(w + step)) > before:
            step /= 2
        w = w + step
        if before - after <= 1e-3 * before:
            return w
