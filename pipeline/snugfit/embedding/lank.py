"""Lank (Zhou, Ng, She and Jiang, 2009): the k-NN graph's eigenpairs, from a coarse start."""

import time
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from snugfit.graph.affinity import Graph
from snugfit.graph.coarse import edges_per_patch
from snugfit.graph.edges import Edges
from snugfit.graph.operator import GraphOperator
from snugfit.numerics.linear_algebra import leading_eigenpairs
from snugfit.solvers.chebyshev import ONE_CYCLE, Eigenpairs, filtered_eigenpairs
from snugfit_storage.store.records import Record

MOST_PATCHES = 2**13
COARSE_TOLERANCE = 0.15
COARSE_PASSES = 300
FEWEST_PASSES = 5  # however late it is
DENSE_WIDTHS = 8  # a coarse graph up to this many times the block width is solved densely


def subspace_columns(components: int, most_passes: int = ONE_CYCLE + 1) -> int:
    """Spare columns pay only where the solver may go on until it converges."""
    return components + (max(8, components // 8) if most_passes > ONE_CYCLE else 0)


def patch_count(rows: int, components: int) -> int:
    return max(1024, 4 * subspace_columns(components), min(MOST_PATCHES, rows // 256))


def coarse_bytes(patches: int, components: int) -> int:
    """Each edge stands at both its ends, and building the operator copies it a few times."""
    width = subspace_columns(components)
    return patches * max(2 * edges_per_patch(patches) * 64, 56 * width) + 4 * 8 * (4 * width) ** 2


@dataclass(frozen=True)
class PatchValues:
    """A tall matrix that is constant on each patch."""

    edges: Edges
    values: np.ndarray

    @property
    def columns(self) -> int:
        return self.values.shape[1]

    def read(self, block: int, columns: slice = slice(None)) -> np.ndarray:
        return self.values[:, columns].take(self.edges.patches(block), axis=0)


@dataclass(frozen=True)
class OneBlock:
    values: np.ndarray

    @property
    def columns(self) -> int:
        return self.values.shape[1]

    def read(self, block: int, columns: slice = slice(None)) -> np.ndarray:
        return self.values[:, columns]


def graph_eigenpairs(
    graph: Graph,
    *,
    count: int,
    tolerance: float,
    is_relative: bool,
    most_passes: int,
    halo_bytes: int,
    deadline: float,
    pass_seconds: float,
    seed: int,
) -> Eigenpairs:
    """The leading pairs, with vectors as f = D^-½u."""
    operator, width = graph.operator, subspace_columns(count, most_passes)
    affordable = (deadline - time.monotonic()) / max(pass_seconds, 1e-3)
    limits = {
        "columns": operator.slab_within(halo_bytes, width),
        "passes": int(min(most_passes, max(FEWEST_PASSES, affordable))),
    }
    coarse = operator.decide("coarse", lambda: _solve_coarse(graph.coarse, width, seed) | limits)
    return filtered_eigenpairs(
        replace(operator, slab=int(coarse["columns"])),
        PatchValues(graph.edges, coarse["vectors"]),
        count=min(count, len(coarse["values"])),
        cut=first_cut(coarse["values"][-1], operator.size / len(coarse["vectors"])),
        tolerance=tolerance,
        relative=is_relative,
        most_passes=int(coarse["passes"]),
        deadline=deadline,
    )


def first_cut(last_coarse_value: float, patch_nodes: float) -> float:
    """A value just below the wanted eigenvalues.

    One among them costs more cycles. One far below leaves them mixed, which the tolerance does not
    show and which costs accuracy. Steps at the seams between patches make the coarse graph
    overstate 1 - λ: more with larger patches, and less in diffuse data, where it is large already.
    """
    gap = min(1.0, max(0.0, 1 - last_coarse_value))
    return 1 - max(gap / patch_nodes**0.25, gap**2.3)


def _solve_coarse(affinity: sparse.csr_array, width: int, seed: int) -> Record:
    used = np.flatnonzero(affinity.sum(axis=1))  # k-means may leave a patch empty
    if not len(used):  # a single node
        return {"values": np.ones(1), "vectors": np.ones((1, 1), np.float32)}
    vectors = np.zeros((affinity.shape[0], min(width, len(used))), np.float32)
    affinity = affinity[used][:, used]
    if len(used) <= DENSE_WIDTHS * width:
        scales = affinity.sum(axis=1)[:, None] ** -0.5
        values, found = leading_eigenpairs(affinity.toarray() * scales * scales.T, width)
        vectors[used] = found * scales
        return {"values": values, "vectors": vectors}
    start = np.random.default_rng(seed).standard_normal((len(used), width), np.float32)
    start[:, 0] = 1
    pairs = filtered_eigenpairs(
        GraphOperator.of_matrix(affinity),
        OneBlock(start),
        count=width,
        cut=0.5,
        tolerance=COARSE_TOLERANCE,
        relative=True,
        most_passes=COARSE_PASSES,
    )
    vectors[used, : len(pairs.values)] = pairs.vectors.read(0)
    return {"values": pairs.values, "vectors": vectors[:, : len(pairs.values)]}
