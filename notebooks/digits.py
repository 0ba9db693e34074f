"""Data for the notebooks: the UCI handwritten digits of Alpaydin and Kaynak, from scikit-learn."""

import numpy as np
from scipy.ndimage import map_coordinates
from sklearn.datasets import load_digits


def deformed_digits(count: int, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Randomly stretched, sheared and shifted copies of the 1,797 images, and their digits."""
    originals, random = load_digits(), np.random.default_rng(seed)
    chosen = random.integers(len(originals.images), size=count)
    pixels = np.indices((8, 8)).reshape(2, 64) - 3.5
    warps = np.eye(2) + random.normal(0, 0.06, (count, 2, 2))
    places = warps @ pixels + random.normal(3.5, 0.2, (count, 2, 1))
    image = np.broadcast_to(chosen[:, None], (count, 64))
    coordinates = [image, places[:, 0], places[:, 1]]
    copies = map_coordinates(originals.images, coordinates, np.float32, 1, mode="grid-constant")
    return copies, originals.target[chosen]


def few_labels(digits: np.ndarray, per_class: int, seed: int = 0) -> np.ndarray:
    """Some random labels of each class, and -1 for every other row."""
    random, labels = np.random.default_rng(seed), np.full(len(digits), -1)
    for digit in np.unique(digits):
        labels[random.choice(np.flatnonzero(digits == digit), per_class, replace=False)] = digit
    return labels
