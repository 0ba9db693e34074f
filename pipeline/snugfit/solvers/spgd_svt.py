"""SoCK: stochastic proximal gradient descent with singular value thresholding.

It minimises ½‖Z - L‖² + λ‖Z‖* by Z ← SVT_{ηλ}[(1 - η)Z + η ζζᵀ] with η = 2/t, where ζ = D^-½ ×
fresh random Fourier features, so that ζζᵀ is L on average. Z is held as BBᵀ, and the thresholding
happens on the small Gram matrix of [B, ζ]. One pass applies a step and measures the next.

It stops when ‖Z' - Z‖ ≤ tolerance × ‖Z'‖ in the Frobenius norm, or when steps or time run out.
"""

import functools
import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from snugfit.execution.engine import Engine, Span, spans
from snugfit.numerics.distances import DistancesTo, gaussian
from snugfit.numerics.linear_algebra import eigenpairs_bytes, leading_eigenpairs
from snugfit.numerics.tiling import tile_bytes
from snugfit.solvers.landmarks import (
    SMALLEST_EIGENVALUE,
    KernelEmbedding,
    LandmarkKernel,
    RowSubset,
    inverse_root_degrees,
    landmark_bytes,
)
from snugfit.solvers.nystrom import STEP_ROWS, inner_rank
from snugfit_storage.store import Store
from snugfit_storage.store.records import Record, load_record, save_record


@dataclass(frozen=True)
class FourierFeatures:
    count: int
    dimensions: int
    width: float
    seed: int

    def frequencies(self, step: int) -> np.ndarray:
        """In orthogonal sets, which estimate the kernel with less variance (Yu et al., 2016)."""
        random, pairs = np.random.default_rng([self.seed, step]), self.count // 2
        size = min(pairs, self.dimensions)
        normal = random.standard_normal((-(-pairs // size), self.dimensions, size))
        directions = np.hstack(list(np.linalg.qr(normal)[0]))[:, :pairs]
        lengths = np.sqrt(random.chisquare(self.dimensions, pairs) * 2 / self.width)
        return (directions * lengths).astype(np.float32)


def _features(points: np.ndarray, frequencies: np.ndarray, scales: np.ndarray) -> np.ndarray:
    angles = points @ frequencies
    features = np.hstack([np.cos(angles), np.sin(angles)])
    features *= scales[:, None] / np.float32(np.sqrt(frequencies.shape[1]))
    return features


@dataclass(frozen=True)
class Iterate:
    """B, as the stored B of the step before and that step's features, times `rotation`."""

    rows: Store  # the points, with D^-½
    previous: Store | None = None
    frequencies: np.ndarray | None = None
    rotation: np.ndarray | None = None

    def read(self, block: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The points, D^-½ and B."""
        rows = load_record(self.rows, str(block))
        points, scales = rows["points"], rows["scales"]
        if self.previous is None or self.frequencies is None or self.rotation is None:
            return points, scales, np.empty((len(points), 0), np.float32)
        before = load_record(self.previous, str(block))["factor"]
        factor = before @ self.rotation[: before.shape[1]]
        for start, stop in spans(len(points), STEP_ROWS):
            features = _features(points[start:stop], self.frequencies, scales[start:stop])
            factor[start:stop] += features @ self.rotation[before.shape[1] :]
        return points, scales, factor


def spgd_svt(
    engine: Engine,
    rows: RowSubset,
    kernel: LandmarkKernel,
    *,
    rank: int,
    most_steps: int,
    tolerance: float,
    deadline: float,
    seed: int,
) -> tuple[KernelEmbedding, int, float]:
    """The embedding, the steps taken, and the relative change in the last."""
    began, blocks = time.monotonic(), range(len(rows.spans))
    iterate = Iterate(engine.scratch / "rows")
    keep = functools.partial(
        _keep_rows, kernel, kernel.feature_sums(engine, rows), rows, iterate.rows
    )
    engine.map("rows", keep, enumerate(rows.spans))
    threshold = _threshold(kernel, rank)
    fourier = FourierFeatures(feature_count(rank), kernel.landmarks.shape[1], kernel.width, seed)

    for step in range(1, most_steps + 1):
        frequencies, stored = fourier.frequencies(step), engine.scratch / f"factor-{step}"
        task = functools.partial(_step, iterate, frequencies, stored)

        def advance(step: int = step, task: Callable[[int], Record] = task) -> Record:
            products = engine.map(f"step-{step}", task, blocks).total()["gram"]
            found = threshold_step(products, fourier.count, 2 / (step + 1), threshold, rank)
            late = time.monotonic() + 4 * (time.monotonic() - began) / step > deadline
            return found | {"done": late or found["change"] <= tolerance}

        found = engine.once(f"step-{step}", advance)
        engine.discard(
            engine.scratch / f"factor-{step - 1}", engine.scratch / f"receipts/step-{step}"
        )
        iterate = Iterate(iterate.rows, stored, frequencies, found["rotation"])
        if found["done"]:
            break

    # Unseen rows need U as a function of x: fit it by least squares on the landmarks.
    fit = engine.total("map", functools.partial(_map_products, iterate, kernel), blocks)
    values, vectors = leading_eigenpairs(fit["gram"], floor=SMALLEST_EIGENVALUE)
    solution = vectors @ (vectors.T @ fit["cross"] / values[:, None]) / np.sqrt(found["values"])
    weights = (kernel.whitener @ solution).astype(np.float32)
    embedding = KernelEmbedding(
        kernel.landmarks, kernel.width, weights, found["values"] + threshold
    )
    return embedding, step, found["change"]


def threshold_step(
    gram: np.ndarray, features: int, rate: float, threshold: float, rank: int
) -> Record:
    """From the Gram matrix of [B, ζ]: the rotation that gives the next B, and Z's eigenvalues."""
    held = len(gram) - features
    roots = np.sqrt(np.repeat([1 - rate, rate], [held, features]))
    mixed, vectors = leading_eigenpairs(gram * np.outer(roots, roots), rank, SMALLEST_EIGENVALUE)
    kept = max(1, np.count_nonzero(mixed > rate * threshold))
    values = np.maximum(mixed[:kept] - rate * threshold, np.finfo(np.float32).tiny)
    rotation = roots[:, None] * vectors[:, :kept] * np.sqrt(values / mixed[:kept])
    before, shared = np.sum(gram[:held, :held] ** 2), np.sum((gram[:held] @ rotation) ** 2)
    change = np.sqrt(max(0, 1 + (before - 2 * shared) / np.sum(values**2)))
    return {"rotation": rotation.astype(np.float32), "values": values, "change": change}


def feature_count(rank: int) -> int:
    return 2 * max(rank, 128)


def spgd_bytes(block_rows: int, dimensions: int, landmarks: int, rank: int) -> tuple[int, int]:
    """For a task, and for the small problems."""
    inner, joined = inner_rank(landmarks, rank), rank + feature_count(rank)
    held = landmark_bytes(landmarks, dimensions, inner) + 16 * dimensions * feature_count(rank)
    step = 12 * STEP_ROWS * joined + 12 * joined**2 + 5 * tile_bytes(1)
    task = 8 * block_rows * (dimensions + rank) + step
    return held + task, held + eigenpairs_bytes(max(landmarks, joined))


def _threshold(kernel: LandmarkKernel, rank: int) -> float:
    """λ: a tenth of the landmarks' first eigenvalue that the rank has no room for."""
    affinity = gaussian(DistancesTo(kernel.landmarks)(kernel.landmarks), kernel.width)
    scales = inverse_root_degrees(affinity.sum(axis=1))
    values, _ = leading_eigenpairs(affinity * np.outer(scales, scales), rank + 1)
    return max(float(values[-1]), 0) / 10


def _keep_rows(
    kernel: LandmarkKernel, sums: np.ndarray, rows: RowSubset, store: Store, item: tuple[int, Span]
) -> None:
    points = rows.read(item[1])
    scales = inverse_root_degrees(kernel.features(points, sums))
    save_record(store, str(item[0]), {"points": points, "scales": scales})


def _step(iterate: Iterate, frequencies: np.ndarray, stored: Store, block: int) -> Record:
    points, scales, factor = iterate.read(block)
    save_record(stored, str(block), {"factor": factor})
    width = factor.shape[1] + 2 * frequencies.shape[1]
    total = np.zeros((width, width))
    for start, stop in spans(len(points), STEP_ROWS):
        features = _features(points[start:stop], frequencies, scales[start:stop])
        joined = np.hstack([factor[start:stop], features])
        total += joined.T @ joined
    return {"gram": total}


def _map_products(iterate: Iterate, kernel: LandmarkKernel, block: int) -> Record:
    points, scales, factor = iterate.read(block)
    inner = kernel.whitener.shape[1]
    gram, cross = np.zeros((inner, inner)), np.zeros((inner, factor.shape[1]))
    for start, stop in spans(len(points), STEP_ROWS):
        features = kernel.features(points[start:stop]) * scales[start:stop, None]
        gram += features.T @ features
        cross += features.T @ factor[start:stop]
    return {"gram": gram, "cross": cross}
