"""The graph's eigenvectors as part of the model, and their values on fitted and unseen rows."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from snugfit.embedding.pool import Links
from snugfit.execution.engine import Engine, Span
from snugfit.execution.exchange import Exchange, Inbox, Pieces
from snugfit.execution.rows import RowBlocks
from snugfit.execution.tall import Tall
from snugfit.graph.matrix import block_degrees
from snugfit.graph.neighbours.index import Membership, NodeIndex, write_node_array
from snugfit.graph.neighbours.search import Nearest, Search
from snugfit.graph.operator import GraphOperator
from snugfit.graph.weights import EDGE_DECAY, EDGE_PLATEAU, edge_weights, mean_radii
from snugfit.numerics.distances import padded
from snugfit.numerics.grouping import positions_by_key
from snugfit.solvers.chebyshev import Eigenpairs
from snugfit_storage.run import schema
from snugfit_storage.store import Store
from snugfit_storage.store.records import Record
from snugfit_storage.store.rowarray import RowArray, write_group

REQUEST = np.dtype([("query", np.int32), ("node", np.int32), ("weight", "f4"), ("is_copy", bool)])
EXTENSION_PROBES = 4  # where a budget keeps rows of the fit out of the graph


@dataclass(frozen=True)
class GraphEmbedding:
    index: NodeIndex
    eigenvalues: np.ndarray
    means: np.ndarray  # weighted by degree: each vector's part in the constant direction
    neighbors: int
    probes: int  # for an unseen row
    edge_decay: float = EDGE_DECAY
    edge_plateau: float = EDGE_PLATEAU
    same_point: float = 1e-5  # of the squared distance to the k-th neighbour
    least_divisor: float = 0.5  # dividing by a smaller eigenvalue would only amplify noise

    def save(self) -> None:
        for block in range(self.index.blocks):  # a resumed job may have lost a whole folder
            self.index.points(block)
            _node_vectors(self.index.run, block)
        own = {name: value for name, value in vars(self).items() if name != "index"}
        schema.GRAPH.save(self.index.run, own | self.index.to_record())

    @classmethod
    def load(cls, run: Store) -> GraphEmbedding:
        record = schema.GRAPH.load(run)
        index = NodeIndex.take_from(record, run)
        return cls(index, **record)


def unseen_probes(probes: int) -> int:
    """A node is also found by those that probe its cell. An unseen row has only its own probes."""
    return 5 * probes // 3


def _node_vectors(run: Store, block: int) -> RowArray:
    return RowArray.open(run / f"{schema.NODE_VECTORS}/{block}")


def store_eigenvectors(
    engine: Engine,
    index: NodeIndex,
    operator: GraphOperator,
    pairs: Eigenpairs,
    neighbors: int,
    probes: int,
) -> GraphEmbedding:
    write_group(index.run / schema.NODE_VECTORS)
    task = functools.partial(_store_block, index.run, operator.store, pairs.vectors)
    sums = engine.map("store", task, range(index.blocks)).total()
    embedding = GraphEmbedding(
        index, pairs.values, sums["vectors"] / sums["degrees"], neighbors, probes
    )
    embedding.save()
    return embedding


def _store_block(run: Store, matrix: Store, vectors: Tall, block: int) -> Record:
    values, degrees = vectors.read(block), block_degrees(matrix, block)
    write_node_array(run / schema.NODE_VECTORS, block, values)
    return {"vectors": np.einsum("i,ij->j", degrees, values), "degrees": degrees.sum()}


@dataclass(frozen=True)
class Delivery:
    """Eigenvector values on their way to one row block, in parts that add up."""

    inbox: Inbox
    members: Membership | None = None  # where only one of each set of copies was sent

    def receive(self, rows: int) -> tuple[np.ndarray, np.ndarray]:
        """The values, and for each row its place among them."""
        values = np.zeros((rows, *self.inbox.dtype["values"].shape), np.float32)
        for _, part in self.inbox.pieces(rows // 4):
            queries, added = part["query"], part["values"]
            values[queries] += added
        if self.members is None:
            return values, np.arange(rows)
        sent = self.members.of_row_block(self.inbox.block)
        # A block's first row always stands for itself.
        return values, (sent.rows - sent.rows.min())[sent.stand_in]


def _value_exchange(engine: Engine, embedding: GraphEmbedding, receivers: int) -> Exchange:
    values = ("values", np.float32, embedding.eigenvalues.shape)
    return Exchange(engine.scratch / "values", np.dtype([("query", np.int32), values]), receivers)


def deliver_to_members(
    engine: Engine, embedding: GraphEmbedding, members: Membership, blocks: RowBlocks
) -> list[Delivery]:
    """Back to input order, where every row is a node or a copy of one."""
    exchange = _value_exchange(engine, embedding, len(blocks))
    task = functools.partial(_send_home, embedding.index.run, members, blocks, exchange)
    sent = engine.map("send-home", task, range(embedding.index.blocks)).stacked("sent")
    return [Delivery(inbox, members) for inbox in exchange.inboxes(engine, sent)]


def _send_home(
    run: Store, members: Membership, blocks: RowBlocks, exchange: Exchange, block: int
) -> Record:
    vectors, arrived = _node_vectors(run, block)[:], members.of_node_block(block)
    homes, places = np.divmod(arrived.rows, blocks.block_rows)
    pieces = (
        (home, exchange.pack(query=places[at], values=vectors[arrived.nodes[at]]))
        for home, at in positions_by_key(homes)
    )
    return exchange.send(block, pieces)


@dataclass(frozen=True)
class Extension:
    """How rows that are not nodes get the graph's values."""

    probes: int
    wave_blocks: int  # row blocks that are in flight together, which bounds the scratch
    links: RowArray | None  # where their links into the pool are written
    unseen: bool = False  # they came after the fit


def extend(
    engine: Engine,
    embedding: GraphEmbedding,
    reduced: RowArray,
    spans: Sequence[Span],
    extension: Extension,
    batch_rows: int,
) -> list[Delivery]:
    """The Nyström extension over each row's neighbours: f(x) = Σ w f / (λ Σ w)."""
    index = embedding.index
    search = Search.between(engine, index, len(spans), embedding.neighbors, extension.probes)
    asked = engine.map("ask", functools.partial(_ask, search, reduced), enumerate(spans))
    answers = zip(search.run(engine, asked, batch_rows), spans, strict=True)
    requests = Exchange(engine.scratch / "requests", REQUEST, index.blocks)
    weigh = functools.partial(_weigh, embedding, search, requests, extension)
    weighed = engine.map("weigh", weigh, answers)
    engine.discard(search.answers.store)

    values = _value_exchange(engine, embedding, len(spans))
    divisors = np.maximum(embedding.eigenvalues, embedding.least_divisor).astype(np.float32)
    task = functools.partial(_look_up, index.run, divisors, values)
    sent = engine.map("look-up", task, requests.inboxes(engine, weighed.stacked("sent"))).stacked(
        "sent"
    )
    engine.discard(requests.store)
    return [Delivery(inbox) for inbox in values.inboxes(engine, sent)]


def extension_bytes(block_rows: int, node_rows: int, components: int, neighbors: int) -> int:
    return 4 * components * (node_rows + 2 * block_rows) + (90 * neighbors + 200) * block_rows


def _ask(search: Search, reduced: RowArray, item: tuple[int, Span]) -> Record:
    asker, span = item
    points = padded(reduced.read(*span))
    cells = np.empty((len(points), search.probes), np.int32)
    for region, at in positions_by_key(search.index.tree.locate(points[:, :-2])):
        cells[at] = search.choose_cells(points[at, :-2], region)
    return search.ask(asker, points, cells, np.full(len(points), np.finfo(np.float32).max))


def _weigh(
    embedding: GraphEmbedding,
    search: Search,
    requests: Exchange,
    extension: Extension,
    item: tuple[Inbox, Span],
) -> Record:
    inbox, (start, stop) = item
    nearest = Nearest(stop - start, search.count)
    search.collect(inbox, nearest)
    nearest.sort()
    distances, ids = np.where(nearest.ids < 0, 0, nearest.distances), nearest.ids
    weights = edge_weights(distances, ids, embedding.edge_decay, embedding.edge_plateau)
    # A copy of a node takes that node's values, as it would have in the fit.
    is_copy = distances[:, 0] <= embedding.same_point * distances.max(axis=1)
    if extension.links is not None:
        near = search.index.pool_nodes(np.maximum(ids, 0))
        radii, unseen = mean_radii(distances, ids), ~is_copy & extension.unseen
        extension.links.write(start, Links(near[:, 0], radii, near, weights, unseen).packed())
    weights[is_copy, 1:] = 0
    weights /= weights.sum(axis=1, keepdims=True)
    queries, nodes = np.nonzero(weights)[0], ids[weights > 0]
    starts = search.index.block_nodes
    blocks = np.searchsorted(starts, nodes, "right") - 1
    fields = {"node": nodes - starts[blocks], "weight": weights[weights > 0]}
    return requests.scatter(inbox.block, blocks, query=queries, is_copy=is_copy[queries], **fields)


def _look_up(run: Store, divisors: np.ndarray, values: Exchange, inbox: Inbox) -> Record:
    def pieces() -> Pieces:
        if not inbox.counts.any():
            return
        stored = _node_vectors(run, inbox.block)
        vectors = stored if inbox.counts.sum() < 64 else stored[:]
        for asker, asked in inbox.pieces(len(stored)):
            queries, firsts = np.unique(asked["query"], return_index=True)
            nodes, places = np.unique(asked["node"], return_inverse=True)
            mixing = sparse.csr_array((asked["weight"], places, np.append(firsts, len(asked))))
            sums = mixing @ vectors[nodes]
            sums[~asked["is_copy"][firsts]] /= divisors
            yield asker, values.pack(query=queries, values=sums)

    return values.send(inbox.block, pieces())
