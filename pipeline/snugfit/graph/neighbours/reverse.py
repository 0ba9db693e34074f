"""Each distance serves both its ends: the nodes of a probed cell are offered the query too.

So half the probes find as many neighbours.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from snugfit.graph.neighbours.index import NodeIndex
from snugfit.graph.neighbours.search import Nearest, Witness

BATCH_OFFERS = 2**15


@contextmanager
def reverse_offers(
    index: NodeIndex,
    block: int,
    nearest: Nearest,
    probed: np.ndarray,
    queries: np.ndarray,
    homes: np.ndarray,
) -> Iterator[Witness | None]:
    """`nearest` and `probed` are of the block's nodes. `queries` are nodes of the cells `homes`."""
    if probed.shape[1] == len(index.centroids):
        yield None
        return
    first, last = index.node_span(block)
    own_stretch, query_stretch = index.stretch(np.arange(first, last)), index.stretch(queries)
    # The distances come stretched for the node, and will be for the query.
    margin = np.float32(1 + 2 * index.tie_break)
    waiting: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []
    count = 0

    def offer() -> None:
        nodes, asking, distances = map(np.concatenate, zip(*waiting, strict=True))
        waiting.clear()
        # A node that probes the query's cell meets it there, and must not list it twice.
        home, is_new = homes.take(asking), np.ones(len(nodes), bool)
        for cells in probed.T[1:]:
            is_new &= cells[nodes] != home
        new = np.flatnonzero(is_new)
        nodes, asking = nodes[new], asking[new]
        distances = distances[new] * (query_stretch[asking] / own_stretch[nodes])
        nearest.offer(nodes, distances[:, None], queries[asking, None])

    def witness(found: np.ndarray, asking: np.ndarray, first_node: int) -> None:
        nonlocal count
        start, width = first_node - first, found.shape[1]
        bounds = np.minimum(nearest.bounds[start : start + width], np.float32(1e37)) * margin
        is_near = (found < bounds).ravel()
        # Until their heaps are full, nodes take every offer.
        step = len(is_near) if np.count_nonzero(is_near) < BATCH_OFFERS else BATCH_OFFERS
        for offset in range(0, len(is_near), step):
            places = offset + np.flatnonzero(is_near[offset : offset + step])
            rows = places // width
            waiting.append((places - rows * width + start, asking[rows], found.take(places)))
            if (count := count + len(places)) >= BATCH_OFFERS:
                offer()
                count = 0

    yield witness
    if waiting:
        offer()
