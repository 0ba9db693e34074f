"""The pool: the graph at a size that fits in memory, and each row's links into it.

Small data is its own pool. In larger data a pool node is a few close nodes, with their edges
summed, and one of their rows stands for it.
"""

import functools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse

from snugfit.execution.engine import Engine, Span
from snugfit.execution.exchange import Exchange, Inbox
from snugfit.execution.rows import RowBlocks, chunk_spans, sample
from snugfit.graph.coarse import thinned
from snugfit.graph.edges import Edges
from snugfit.graph.neighbours.index import Membership, NodeIndex
from snugfit.graph.weights import EDGE_DECAY, EDGE_PLATEAU, edge_weights
from snugfit.numerics.distances import DistancesTo
from snugfit.numerics.hashing import row_hashes
from snugfit.numerics.tiling import tile_bytes, tiles
from snugfit_storage.run import schema
from snugfit_storage.store import Store
from snugfit_storage.store.records import Record
from snugfit_storage.store.rowarray import RowArray

POOL_ROWS = 20_000
POOL_EDGES = 16  # that each pool node keeps of those it has chosen
LINKS = 10
LINK_COLUMNS = 2 * LINKS + 3
SEARCHED_DISTANCES = 2**26


class Links(NamedTuple):
    """For each row. They are stored side by side as float32, which holds the numbers exactly."""

    own: np.ndarray  # the pool node that it belongs to
    radii: np.ndarray  # its mean squared distance to its neighbours
    nodes: np.ndarray  # the pool nodes of its neighbours
    weights: np.ndarray  # they sum to 1
    unseen: np.ndarray | bool = False  # it came after the fit, and is no copy of a fitted row

    def packed(self) -> np.ndarray:
        nodes, weights = self.nodes[:, :LINKS], self.weights[:, :LINKS]
        packed = np.zeros((len(nodes), LINK_COLUMNS), np.float32)
        packed[:, 0], packed[:, 1], packed[:, 2] = self.own, self.radii, self.unseen
        packed[:, 3 : 3 + nodes.shape[1]] = np.where(weights > 0, nodes, self.own[:, None])
        shares = packed[:, 3 + LINKS :]
        shares[:, : nodes.shape[1]] = weights
        shares[~shares.any(axis=1), 0] = 1  # the graph has a single node
        shares /= shares.sum(axis=1, keepdims=True)
        return packed

    @classmethod
    def of(cls, packed: np.ndarray) -> Links:
        own, nodes = packed[:, 0].astype(np.int32), packed[:, 3 : 3 + LINKS].astype(np.int32)
        return cls(own, packed[:, 1], nodes, packed[:, 3 + LINKS :], packed[:, 2] > 0)

    def averaging(self, pool_nodes: int) -> sparse.csr_array:
        """The matrix that brings values from the pool to these rows."""
        starts = np.arange(len(self.own) + 1, dtype=np.int32) * LINKS
        entries = self.weights.ravel(), self.nodes.ravel(), starts
        return sparse.csr_array(entries, (len(self.own), pool_nodes))


@dataclass(frozen=True)
class Pool:
    rows: np.ndarray  # the row that stands for each node
    radii: np.ndarray  # the mean over its members
    indptr: (
        np.ndarray
    )  # with the next two, the edges as CSR. The affinity is these and their mirror.
    indices: np.ndarray
    weights: np.ndarray
    points: np.ndarray  # the reduced rows, where links come from searching the pool itself
    edge_decay: float = EDGE_DECAY
    edge_plateau: float = EDGE_PLATEAU

    def __len__(self) -> int:
        return len(self.rows)

    def affinity(self) -> sparse.csr_array:
        edges = sparse.csr_array((self.weights, self.indices, self.indptr), (len(self), len(self)))
        return edges + edges.T

    def search(self, points: np.ndarray, unseen: bool = False) -> Links:
        """A row that is in the pool is not its own neighbour."""
        count = min(LINKS + 1, len(self))
        nodes, squares = np.empty((len(points), count), int), np.empty((len(points), count), "f4")
        distances = DistancesTo(self.points)
        for tile in tiles(len(points), 3 * len(self)):
            found = distances(points[tile])
            nearest = np.argpartition(found, count - 1, axis=1)[:, :count]
            order = np.argsort(np.take_along_axis(found, nearest, 1), axis=1)
            nodes[tile] = np.take_along_axis(nearest, order, 1)
            squares[tile] = np.take_along_axis(found, nodes[tile], 1).clip(0)
        own = nodes[:, 0].copy()
        if count > 1:
            is_member = squares[:, :1] <= 1e-5 * squares[:, -1:]
            nodes, squares = (np.where(is_member, a[:, 1:], a[:, :-1]) for a in (nodes, squares))
        weights = edge_weights(squares, nodes, self.edge_decay, self.edge_plateau)
        return Links(own, squares.mean(axis=1), nodes, weights, unseen)


def create_links(blocks: RowBlocks, place: Store) -> RowArray:
    return blocks.create(place, np.float32, LINK_COLUMNS, "link")


def pool_bytes(pool_rows: int) -> int:
    """While it is put together, or its affinity is in use."""
    return pool_rows * (40 + 56 * POOL_EDGES)


def linking_bytes(block_rows: int, neighbors: int) -> int:
    return block_rows * (12 * LINK_COLUMNS + 70 * (neighbors + 1)) + 6 * tile_bytes(1)


def pool_of_graph(
    engine: Engine,
    index: NodeIndex,
    edges: Edges,
    members: Membership,
    blocks: RowBlocks,
    links: RowArray | None,
) -> Pool:
    """Sum the edges over the pool nodes. Given `links`, write those of every row there too."""
    layout = np.dtype([("row", np.int64), ("links", np.float32, (LINK_COLUMNS,))])
    exchange = Exchange(engine.scratch / "links", layout, len(blocks))
    sending = None if links is None else exchange
    task = functools.partial(_sum_block, index, edges, members, blocks.block_rows, sending)
    found = engine.map("pool", task, range(index.blocks))
    if links is not None:
        write = functools.partial(_write_links, members, links)
        engine.map("links", write, exchange.inboxes(engine, found.stacked("sent")))
        engine.discard(exchange.store)
    parts = found.joined()
    indptr = np.cumsum([0, *parts["counts"]], dtype=np.int32)
    no_points = np.empty((0, 0), np.float32)
    return Pool(
        parts["stand_ins"], parts["radii"], indptr, parts["columns"], parts["weights"], no_points
    )


def _sum_block(
    index: NodeIndex,
    edges: Edges,
    members: Membership,
    block_rows: int,
    exchange: Exchange | None,
    block: int,
) -> Record:
    nodes, arrived = np.arange(*index.node_span(block)), members.of_node_block(block)
    (ids, weights), radii = edges.lists(block), edges.radii(block)
    own, targets = index.pool_nodes(nodes), index.pool_nodes(np.maximum(ids, 0))
    places = own - own[0]
    starts = np.flatnonzero(np.diff(places, prepend=-1))
    pointers = np.append(starts, len(nodes)) * ids.shape[1]
    shape = len(starts), len(index.pool_starts) - 1
    summed = sparse.csr_array((weights.ravel(), targets.ravel(), pointers), shape, copy=True)
    summed.sum_duplicates()
    summed.eliminate_zeros()
    kept = thinned(summed, POOL_EDGES, first_row=int(own[0]))
    found = {
        "counts": np.bincount(kept["rows"], minlength=len(starts)),
        "columns": kept["columns"].astype(np.int32),
        "weights": kept["weights"],
        "stand_ins": arrived.first_row[starts],
        "radii": (np.bincount(places, radii) / np.bincount(places)).astype(np.float32),
    }
    if exchange is None:
        return found
    packed = Links(own, radii, targets, weights).packed()[arrived.nodes]
    return found | exchange.scatter(
        block, arrived.rows // block_rows, row=arrived.rows, links=packed
    )


def _write_links(members: Membership, links: RowArray, inbox: Inbox) -> None:
    arrived, sent = inbox.read(), members.of_row_block(inbox.block)
    order = np.argsort(arrived["row"])
    ranks = np.searchsorted(arrived["row"].take(order), sent.rows)
    places = order.take(ranks).take(sent.stand_in)
    links.write(int(sent.indexed[0]), arrived["links"][places])


def searched_pool_rows(rows: int) -> int:
    return min(rows, max(512, SEARCHED_DISTANCES // rows))


def pool_of_sample(engine: Engine, reduced: RowArray, blocks: RowBlocks, seed: int) -> Pool:
    """For a model without a graph: random rows, each tied to its nearest others."""

    def draw() -> Record:
        drawn = sample(
            engine, "pool", blocks, {"z": reduced}, searched_pool_rows(blocks.rows), seed
        )
        firsts = np.sort(np.unique(row_hashes(drawn["z"]), return_index=True)[1])
        rows, points, none = drawn["rows"][firsts], drawn["z"][firsts], np.empty(0)
        links = Pool(rows, none, none, none, none, points).search(points)
        indptr = np.arange(len(rows) + 1, dtype=np.int32) * links.nodes.shape[1]
        indices, weights = links.nodes.astype(np.int32).ravel(), links.weights.ravel() / 2
        return vars(Pool(rows, links.radii, indptr, indices, weights, points))

    return Pool(**engine.once("pool", draw))


def search_links(
    engine: Engine, pool: Pool, reduced: RowArray, blocks: RowBlocks, links: RowArray, unseen: bool
) -> None:
    engine.map(
        "links", functools.partial(_search_block, pool, reduced, links, unseen), blocks.spans
    )


def _search_block(pool: Pool, reduced: RowArray, links: RowArray, unseen: bool, span: Span) -> None:
    for start, stop in chunk_spans(span, links):
        links.write(start, pool.search(reduced.read(start, stop), unseen).packed())


def add_searched_pool(
    engine: Engine, reduced: RowArray, blocks: RowBlocks, run: Store, seed: int
) -> Pool:
    """Store a pool and every row's links in a run that has none."""
    pool = pool_of_sample(engine, reduced, blocks, seed)
    search_links(engine, pool, reduced, blocks, create_links(blocks, run / schema.LINKS), False)
    schema.POOL.save(run, vars(pool))
    return pool
