"""From blended scores to probabilities, fitted on held-out scores alone."""

from typing import NamedTuple

import numpy as np

FACTORS = np.geomspace(1 / 6, 6, 19)
NOISES = np.array([0.001, 0.004, 0.012, 0.03, 0.06, 0.12, 0.25])
FACTOR_SPREAD = 0.5  # of the logarithm, before the labels speak


class Calibration(NamedTuple):
    """Probabilities are softmax(factor × logits), with a share `noise` of them spread evenly."""

    factor: float
    noise: float
    loss: float  # the least held-out log loss


def softmax(logits: np.ndarray) -> np.ndarray:
    # NumPy's max and sum are slow along short rows, and its argmax and products are not.
    odds = logits - logits[np.arange(len(logits)), logits.argmax(axis=1), None]
    np.exp(np.clip(odds, -60, 0, out=odds), out=odds)
    odds *= (1 / (odds @ np.ones(odds.shape[1], odds.dtype)))[:, None]
    return odds


def fit_calibration(logits: np.ndarray, codes: np.ndarray) -> Calibration:
    """Posterior means. A few labels that all come out right thus do not lead to certainty."""
    classes, rows = logits.shape[1], np.arange(len(codes))
    losses = np.empty((len(FACTORS), len(NOISES)))
    for place, factor in enumerate(FACTORS.astype(np.float32)):
        own = softmax(factor * logits)[rows, codes, None]
        losses[place] = -np.log((1 - NOISES) * own + NOISES / classes).sum(axis=0)
    costs = losses + (np.log(FACTORS)[:, None] / FACTOR_SPREAD) ** 2 / 2
    posterior = np.exp(costs.min() - costs)
    posterior /= posterior.sum()
    factor = np.exp(posterior.sum(axis=1) @ np.log(FACTORS))
    return Calibration(float(factor), float(posterior.sum(axis=0) @ NOISES), float(losses.min()))
