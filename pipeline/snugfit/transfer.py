"""Transfer functions φ: the weight that each eigenvector has in the kernel."""

import numpy as np

POLYNOMIAL_DEGREE = 3
SPARE_LEADING = 9  # poly-step favours as many eigenvectors as there are labels, and these


def transfer_weights(name: str, eigenvalues: np.ndarray, labels: int) -> np.ndarray:
    """φ(λ)^½, largest 1. Never zero, so that stored samples can be brought to another φ."""
    values = np.clip(eigenvalues.astype(np.float64), 1e-7, 1)
    if name == "green":
        # The shift follows the spectrum, so φ falls about a hundredfold across it on any graph.
        weights = (1 - values + max(0.1 * (1 - values[-1]), 1e-5)) ** -2
    elif name == "poly-step":
        leading = np.arange(len(values)) < labels + SPARE_LEADING
        weights = np.where(leading, np.sqrt(values), values**2)
    else:
        weights = values ** {"step": 0, "linear": 1, "polynomial": POLYNOMIAL_DEGREE}[name]
    return np.sqrt(weights / weights.max())
