"""A Chebyshev-filtered block eigensolver.

The first cycle smooths the start block and takes one Rayleigh-Ritz step, which is often enough.
Each later one extends the Ritz block V by W = p(L)V, reorthogonalises W against V, solves the
Rayleigh-Ritz problem of L on [V, W], and restarts from the leading Ritz vectors. p is a Chebyshev
polynomial that damps the unwanted part of the spectrum (Zhou and Saad, 2007): out of core a pass
of the operator is far cheaper than a longer basis. The spectrum must lie in [-1, 1].

It stops when ‖Lv - λv‖ ≤ tolerance for every wanted pair, or when the passes or the time run out.
"""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from snugfit.execution.tall import Combination, Tall
from snugfit.numerics.linear_algebra import leading_eigenpairs, whitening
from snugfit_storage.store.records import Record

# More gain than this in one filter, and float32 loses the weaker wanted directions.
GAIN = 400
FIRST_DEGREE = 9
ONE_CYCLE = FIRST_DEGREE + 1  # passes
MOST_DEGREE = 40
LOWEST_CUT = -0.5
GENTLE = [(-3.0, 0.25)]  # it leaves every part of the spectrum alive
LAPLACIAN = [(1.0, -1.0)]  # I - L: its small eigenvalues keep their digits where λ is near 1


class Operator(Protocol):
    def polynomial(self, name: str, tall: Tall, factors: Sequence[tuple[float, float]]) -> Tall: ...
    def gram(self, name: str, talls: Sequence[Tall]) -> np.ndarray: ...
    def keep(self, name: str, tall: Tall) -> Tall: ...
    def discard(self, *talls: Tall) -> None: ...
    def decide(self, name: str, compute: Callable[[], Record]) -> Record: ...


@dataclass(frozen=True)
class Eigenpairs:
    values: np.ndarray
    vectors: Combination
    residuals: np.ndarray
    passes: int


def filtered_eigenpairs(
    operator: Operator,
    start: Tall,
    *,
    count: int,
    cut: float,
    tolerance: float,
    most_passes: int,
    deadline: float = math.inf,
    relative: bool = False,
) -> Eigenpairs:
    """The `count` leading pairs. `cut` is a guess at a value just below the wanted ones.

    To converge, `start` should have a few more columns than `count`: the last ones are slow. A
    `relative` tolerance is a share of the wanted spectrum's width.
    """
    began, width = time.monotonic(), start.columns
    factors = smoothing_factors(cut, min(FIRST_DEGREE, most_passes - 1))
    basis = [operator.polynomial("0/filter", start, factors)]
    images: list[Tall] = []
    passes = cycle = 0
    while True:
        images.append(operator.polynomial(f"{cycle}/image", basis[-1], LAPLACIAN))
        passes += len(factors) + 1
        products = operator.gram(f"{cycle}/gram", basis + images)

        def decide(products: np.ndarray = products, passes: int = passes) -> Record:
            affordable = (deadline - time.monotonic()) / (time.monotonic() - began) * passes
            left = min(most_passes - passes, affordable / 2)
            return rayleigh_ritz(products, width) | {"passes_left": int(left)}

        ritz = operator.decide(f"{cycle}/ritz", decide)
        values, rotation = ritz["values"], ritz["rotation"]
        limit = tolerance * max(1 - values[:count][-1], 1e-3) if relative else tolerance
        converged = ritz["residuals"][:count].max() <= limit and len(values) >= count
        if converged or most_passes <= ONE_CYCLE or ritz["passes_left"] < 4:
            vectors = Combination(basis, rotation[:, :count])
            operator.discard(*images)
            return Eigenpairs(values[:count], vectors, ritz["residuals"][:count], passes)

        cycle += 1
        kept = operator.keep(f"{cycle}/vectors", Combination(basis, rotation))
        operator.discard(*basis)
        kept_image = operator.keep(f"{cycle}/images", Combination(images, rotation))
        operator.discard(*images)
        factors = chebyshev_factors(values[-1], min(MOST_DEGREE, int(ritz["passes_left"]) - 1))
        filtered = operator.polynomial(f"{cycle}/filter", kept, factors)
        overlap = operator.gram(f"{cycle}/overlap", [kept, filtered])[: len(values), len(values) :]
        fresh = Combination([kept, filtered], np.vstack([-overlap, np.eye(len(values))]))
        basis, images = [kept, operator.keep(f"{cycle}/fresh", fresh)], [kept_image]
        operator.discard(filtered)


def rayleigh_ritz(products: np.ndarray, count: int) -> Record:
    """The leading Ritz pairs of L, from the Gram matrix of [B, (I - L)B] for any basis B."""
    size = len(products) // 2
    diagonal, tiny = products.diagonal()[:size], np.finfo(np.float32).tiny
    lengths = np.maximum(diagonal, tiny) ** 0.5
    orthonormal = whitening(products[:size, :size] / np.outer(lengths, lengths), floor=1e-7)
    orthonormal /= lengths[:, None]
    projected = -orthonormal.T @ products[:size, size:] @ orthonormal
    gaps, rotation = leading_eigenpairs((projected + projected.T) / 2, count)
    rotation = orthonormal @ rotation
    residual = np.vstack([rotation * gaps, rotation])  # (I - L)v - (1 - λ)v
    squares = np.einsum("ij,ij->j", residual, products @ residual)
    return {"values": 1 + gaps, "rotation": rotation, "residuals": np.sqrt(np.abs(squares))}


def chebyshev_factors(cut: float, most_degree: int) -> list[tuple[float, float]]:
    """Linear factors of the polynomial that is 1 at 1 and as small as can be on [-1, cut]."""
    if cut < LOWEST_CUT or most_degree < 2:
        return GENTLE
    cut = min(float(cut), math.cos(2.5 / most_degree))
    degree = _degree(cut, most_degree)
    return _factors(np.cos(np.pi * (np.arange(degree) + 0.5) / degree), cut)


def smoothing_factors(cut: float, most_degree: int) -> list[tuple[float, float]]:
    """Those of a polynomial whose ripples die away below the cut, where Chebyshev's stay level.

    The errors of a coarse start are mostly rough, so it does with two thirds of the degree. Its
    roots are nearly those of the Jacobi polynomial with α = ¾ and β = -¼.
    """
    if cut < LOWEST_CUT or most_degree < 2:
        return GENTLE
    degree = _degree(min(float(cut), 0.99), most_degree)
    roots = np.cos(np.pi * (np.arange(degree) + 1.125) / (degree + 0.75))
    return _factors(roots, min(1, 2 * (cut + 1) / (roots[0] + 1) - 1))


def _degree(cut: float, most: int) -> int:
    return int(np.clip(math.acosh(GAIN) / math.acosh((3 - cut) / (1 + cut)), 1, most))


def _factors(descending: np.ndarray, end: float) -> list[tuple[float, float]]:
    """Of the polynomial that is 1 at 1, with these roots moved from [-1, 1] to [-1, end].

    As a product it needs one block in hand where a recurrence needs two. Leja's order keeps the
    partial products from growing.
    """
    roots = list((descending + 1) * (end + 1) / 2 - 1)
    ordered = [roots.pop()]
    while roots:
        farthest = np.abs(np.subtract.outer(roots, ordered)).prod(axis=1).argmax()
        ordered.append(roots.pop(farthest))
    return [(float(root), float(1 / (1 - root))) for root in ordered]
