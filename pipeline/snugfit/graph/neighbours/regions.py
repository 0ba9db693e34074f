"""Regions: a k-means tree that cuts the space into pieces small enough to hold in memory.

Regions are numbered so that close ones have close numbers. A block is a run of regions, and so
meets few other blocks.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from snugfit.numerics.distances import DistancesTo, middle_of_few
from snugfit.numerics.grouping import positions_by_key

SAMPLES_PER_REGION = 32
MOST_BRANCHES = 256
LARGEST_REGION = 3  # times the intended size: twice by the sample, and the rest is its noise


@dataclass(frozen=True)
class RegionTree:
    """Node 0 is the root. The children of a node stand together."""

    centres: np.ndarray
    first_child: np.ndarray
    children: np.ndarray
    region: np.ndarray  # -1 for inner nodes

    @property
    def regions(self) -> int:
        return int(self.region.max()) + 1

    def locate(self, points: np.ndarray) -> np.ndarray:
        regions = np.empty(len(points), np.int32)
        waiting = [(0, np.arange(len(points)))]
        while waiting:
            node, members = waiting.pop()
            if not self.children[node]:
                regions[members] = self.region[node]
                continue
            first = int(self.first_child[node])
            children = np.arange(first, first + self.children[node])
            # In double precision and without ties, so that copies agree whatever their blocks.
            centres = DistancesTo(self.centres[children].astype(np.float64), 1 + 1e-9 * children)
            nearest = centres.nearest(points[members] if node else points)
            waiting += [(first + child, members[at]) for child, at in positions_by_key(nearest)]
        return regions


def grow_tree(sample: np.ndarray, samples_per_region: float, seed: int) -> RegionTree:
    """Split distinct sampled points until no leaf holds more than twice its share."""
    centres = [np.zeros(sample.shape[1], np.float32)]
    links: dict[int, tuple[int, int]] = {}
    leaves: list[int] = []
    waiting = [(0, sample)]
    while waiting:
        node, points = waiting.pop()
        parts = []
        if len(points) > 2 * samples_per_region:
            branches = min(MOST_BRANCHES, round(len(points) / samples_per_region))
            found = k_means(points, branches, steps=8, seed=seed)
            found = found[_close_together(found)]
            parts = list(positions_by_key(DistancesTo(found).nearest(points)))
        if len(parts) < 2:
            leaves.append(node)
            continue
        links[node] = len(centres), len(parts)
        waiting += [(len(centres) + i, points[at]) for i, (_, at) in enumerate(parts)][::-1]
        centres += [found[child] for child, _ in parts]
    first_child, children = np.array([links.get(i, (0, 0)) for i in range(len(centres))]).T
    region = np.full(len(centres), -1)
    region[leaves] = np.arange(len(leaves))
    return RegionTree(np.array(centres), first_child, children, region)


def k_means(points: np.ndarray, count: int, *, steps: int, seed: int) -> np.ndarray:
    if count >= len(points):
        return points.copy()
    origin = middle_of_few(points)
    if count == 1:
        return origin[None] + np.median(points - origin, axis=0)
    faiss = single_threaded_faiss()
    search = faiss.Kmeans(
        points.shape[1], count, niter=steps, seed=seed % 2**31, min_points_per_centroid=1
    )
    search.train(points - origin)
    return search.centroids + origin


def single_threaded_faiss() -> Any:
    """FAISS, set up for the calling thread."""
    import faiss

    faiss.omp_set_num_threads(1)
    return faiss


def _close_together(centres: np.ndarray) -> np.ndarray:
    """An order that halves the centres along their widest direction, again and again."""
    if len(centres) < 3:
        return np.arange(len(centres))
    moved = centres - centres.mean(axis=0)
    direction = moved[np.abs(moved).sum(axis=1).argmax()]
    for _ in range(4):
        direction = moved.T @ (moved @ direction)
        direction /= np.abs(direction).max() or 1
    halves = np.array_split(np.argsort(moved @ direction, kind="stable"), 2)
    return np.concatenate([half[_close_together(centres[half])] for half in halves])
