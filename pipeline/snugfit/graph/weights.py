"""From neighbour lists to weighted edges, and to the patches of the coarse graph."""

import numpy as np

from snugfit.execution.exchange import Exchange
from snugfit.graph.edges import ONE_SIDED, Edges
from snugfit.graph.groups import closed_groups, nearest_outside
from snugfit.graph.neighbours.index import NodeIndex
from snugfit.graph.neighbours.lists import NeighbourLists
from snugfit.graph.neighbours.regions import k_means
from snugfit.numerics.distances import DistancesTo
from snugfit.numerics.grouping import ranges_holding
from snugfit_storage.store.records import Record

EDGE_DECAY, EDGE_PLATEAU = 4.0, 0.5
TINY_GROUP = 20  # times k: a closed group up to this size is tied to its surroundings


def edge_weights(
    distances: np.ndarray, ids: np.ndarray, decay: float, plateau: float
) -> np.ndarray:
    """exp(-decay × d²/d_k²) for sorted squared distances.

    It is level below the plateau, or a few near-copies would hold each other so tightly that they
    took an eigenvector for themselves.
    """
    distances = np.where(ids < 0, 0, np.maximum(distances, 0))
    farthest = np.maximum(distances.max(axis=1, keepdims=True), np.finfo(np.float32).tiny)
    return np.where(ids < 0, 0, np.exp(-decay * np.maximum(distances / farthest, plateau)))


def mean_radii(distances: np.ndarray, ids: np.ndarray) -> np.ndarray:
    sums = np.where(ids < 0, 0, np.maximum(distances, 0)).sum(axis=1)
    return sums / np.maximum(np.count_nonzero(ids >= 0, axis=1), 1).astype(np.float32)


def linking_bytes(block_rows: int, dimensions: int, neighbors: int) -> int:
    return block_rows * (4 * dimensions + 135 * (neighbors + 1))


def link(
    index: NodeIndex,
    patch_starts: np.ndarray,
    edges: Edges,
    reverse: Exchange,
    seed: int,
    lists: NeighbourLists,
) -> Record:
    """Store a block's edges, and send each to the block in which it ends."""
    block, ids = lists.block, lists.ids
    nodes = np.arange(*index.node_span(block), dtype=ids.dtype)
    weights = edge_weights(lists.distances, ids, EDGE_DECAY, EDGE_PLATEAU)
    radii = mean_radii(lists.distances, ids)
    del lists

    points, patches = index.points(block)[:], np.empty(len(nodes), np.int32)
    bridges, strengths = np.full_like(nodes, -1), np.zeros(len(nodes), np.float32)
    tiny = min(TINY_GROUP * ids.shape[1], index.nodes // 50)
    for region, at in index.region_slices(block):
        count = int(patch_starts[region + 1] - patch_starts[region])
        patches[at] = patch_starts[region] + _patches(index, region, points[at], count, seed)
        groups = closed_groups(np.where(ids[at] < 0, -1, ids[at] - nodes[at.start]), tiny)
        for group, outside in zip(groups, nearest_outside(points[at], groups), strict=True):
            members = at.start + group
            bridges[members] = nodes[at.start] + outside
            # The leak falls with the size, so larger groups keep their place in the spectrum.
            leak = min(0.5, (ids.shape[1] / len(group)) ** 2)
            strengths[members] = leak * weights[members].sum(axis=1) / ONE_SIDED
    ids, weights = np.column_stack([ids, bridges]), np.column_stack([weights, strengths])

    weights /= 2
    edges.save_chosen(block, ids, weights, radii, patches)
    real = ids >= 0
    sources, targets, halves = np.nonzero(real)[0].astype(np.int32), ids[real], weights[real]
    del points, ids, weights
    receivers = ranges_holding(index.block_nodes, targets)
    ends = {"target": targets, "source": nodes[sources], "patch": patches[sources]}
    return reverse.scatter(block, receivers, weight=halves, **ends)


def _patches(
    index: NodeIndex, region: int, points: np.ndarray, count: int, seed: int
) -> np.ndarray:
    """Up to `count` clusters of a region's nodes. Where its cells are enough, they stay whole."""
    first, last = index.region_starts[region : region + 2]
    if 4 * (last - first) < 3 * count:
        return DistancesTo(k_means(points, count, steps=2, seed=seed)).nearest(points)
    centroids = index.centroids[first:last]
    of_cells = DistancesTo(k_means(centroids, count, steps=4, seed=seed)).nearest(centroids)
    return np.repeat(of_cells, np.diff(index.cell_starts[first : last + 1]))
