"""From scores to probabilities."""

import numpy as np

TEMPERATURES = np.geomspace(1.5, 60, 41)


def softmax(logits: np.ndarray) -> np.ndarray:
    odds = np.exp(np.maximum(logits - logits.max(axis=1, keepdims=True), -60))
    return odds / odds.sum(axis=1, keepdims=True)


def fit_sharpness(scores: np.ndarray, codes: np.ndarray, represents: np.ndarray) -> float:
    """The factor on held-out scores that best predicts their labels.

    As in Platt's method the targets are softened, so a few labels that all come out right do not
    lead to certainty.
    """
    count, classes = scores.shape
    usual = 2 + np.log(classes)
    if not count:
        return float(usual)
    doubt, weights = 1 / (count + 2), represents / represents.mean()
    costs = []
    for factor in TEMPERATURES:
        logs = np.log(softmax(factor * scores))
        likelihood = (1 - doubt) * logs[np.arange(count), codes] + doubt * logs.mean(axis=1)
        costs.append(np.log(factor / usual) ** 2 - weights @ likelihood)
    return float(TEMPERATURES[np.argmin(costs)])


def match_shares(logits: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Offsets with which the mean probability over these rows is the wanted share of each class."""
    offsets = np.zeros(len(wanted))
    for _ in range(200):
        step = np.log(wanted / softmax(logits + offsets).mean(axis=0))
        offsets += step
        if np.abs(step).max() < 1e-3:
            break
    return offsets
