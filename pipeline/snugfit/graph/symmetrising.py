"""One block of the symmetric K, from its own edges and those that end in it."""

import numpy as np
from scipy import sparse

from snugfit.execution.engine import consecutive_groups
from snugfit.execution.exchange import Inbox
from snugfit.graph.coarse import thinned
from snugfit.graph.edges import Edges, weakened
from snugfit.graph.matrix import BlockWriter
from snugfit.numerics.grouping import ranges_holding
from snugfit.numerics.tiling import tiles
from snugfit_storage.store import Store
from snugfit_storage.store.records import Record


def symmetrising_bytes(block_rows: int, neighbors: int) -> int:
    """A block's own edges, and as many again in each group of senders."""
    return block_rows * (neighbors + 1) * (22 + 2 * 90)


def symmetrise(
    block_nodes: np.ndarray,
    edges: Edges,
    matrix: Store,
    size: int,
    patch_edges: int,
    block_rows: int,
    edge_limit: int,
    inbox: Inbox,
) -> Record:
    block, first = inbox.block, block_nodes[inbox.block]
    ids, patches = edges.chosen_ids(block), edges.patches(block)
    homes = ranges_holding(block_nodes, ids[ids >= 0])
    entries = inbox.counts + np.bincount(homes, minlength=len(inbox.counts))
    groups = consecutive_groups(entries, edge_limit)

    mutual, returned = np.zeros(ids.shape, bool), []
    degrees, coarse = np.zeros(len(patches)), sparse.csr_array((size, size))
    for senders in groups:
        incoming = inbox.read(senders)
        targets = incoming["target"] - first
        returned.append(_mark_mutual(ids, mutual, targets, incoming["source"]))
        weights = weakened(incoming["weight"], returned[-1]).astype(np.float64)
        degrees += np.bincount(targets, weights, len(patches))
        coarse += sparse.csr_array((weights, (patches[targets], incoming["patch"])), (size, size))
        del incoming, targets, weights
    edges.save_mutual(block, mutual)
    del ids, mutual
    own = edges.of_block(block)
    degrees += np.bincount(own.sources, own.weights, len(patches))

    writer = BlockWriter(matrix, block, block_nodes, degrees, block_rows)
    for senders, both in zip(groups, returned, strict=True):
        incoming, outgoing = inbox.read(senders), (homes >= senders[0]) & (homes < senders[1])
        rows = np.concatenate(
            [own.sources[outgoing], (incoming["target"] - first).astype(np.int32)]
        )
        columns = np.concatenate([own.targets[outgoing], incoming["source"]])
        weights = np.concatenate([own.weights[outgoing], weakened(incoming["weight"], both)])
        del incoming
        writer.add(senders, rows, columns, weights)
    return thinned(coarse, patch_edges) | {"needs": writer.finish()}


def _mark_mutual(
    ids: np.ndarray, mutual: np.ndarray, targets: np.ndarray, sources: np.ndarray
) -> np.ndarray:
    """Mark the own edges that these incoming ones return, and give the places of those that do."""
    places = [np.empty(0, np.int32)]
    for tile in tiles(len(targets), 4 * ids.shape[1]):
        same = ids.take(targets[tile], axis=0) == sources[tile, None]
        at, rank = np.divmod(np.flatnonzero(same), ids.shape[1])
        mutual[targets[tile][at], rank] = True
        places.append((tile.start + at).astype(np.int32))
    return np.concatenate(places)
