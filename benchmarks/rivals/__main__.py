"""One rival as a whole process, in its best case: all data in memory, reduced, in float32."""

import argparse
import importlib
from pathlib import Path

import numpy as np

from public_sets import Matrix, standardised
from rivals import RIVALS
from staged_input import read_features

DIMENSIONS, TEXT_DIMENSIONS = 50, 100
SAMPLE_ROWS = 10_000
BLOCK_ROWS = 4096


def reduced(features: Matrix, seed: int) -> np.ndarray:
    """PCA, or a truncated SVD for text, fitted on a sample."""
    rows, columns = features.shape
    if columns <= DIMENSIONS:
        return (features - features.mean(axis=0)).astype(np.float32)
    picked = np.random.default_rng(seed).choice(rows, min(rows, SAMPLE_ROWS), replace=False)
    sample = features[picked].astype(np.float32)
    if not isinstance(features, np.ndarray):
        from sklearn.decomposition import TruncatedSVD
        from sklearn.preprocessing import normalize

        svd = TruncatedSVD(min(TEXT_DIMENSIONS, columns), random_state=seed).fit(sample)
        return normalize(svd.transform(features)).astype(np.float32)
    mean = sample.mean(axis=0)
    sample -= mean
    axes = np.linalg.eigh(sample.T @ sample).eigenvectors[:, -DIMENSIONS:].copy()
    blocks = (features[start : start + BLOCK_ROWS] for start in range(0, rows, BLOCK_ROWS))
    return np.vstack([np.subtract(block, mean, dtype=np.float32) @ axes for block in blocks])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rival", choices=list(RIVALS))
    parser.add_argument("features", type=Path)
    parser.add_argument("labels", type=Path)
    parser.add_argument("out", type=Path, help="the predicted classes, as .npy")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--landmarks", type=int, help="of nystroem")
    parser.add_argument("--standardise", action="store_true")
    arguments = parser.parse_args()
    module, function = RIVALS[arguments.rival]
    predict = getattr(importlib.import_module(f"rivals.{module}"), function)

    features = read_features(arguments.features)
    points = reduced(standardised(features) if arguments.standardise else features, arguments.seed)
    del features
    sizes = {"landmarks": arguments.landmarks} if arguments.landmarks else {}
    np.save(arguments.out, predict(points, np.load(arguments.labels), arguments.seed, **sizes))


if __name__ == "__main__":
    main()
