"""The graph as an operator on tall matrices, with halo exchange between blocks.

It applies P = D⁻¹K to f = D^-½u, and takes inner products weighted by D. That is L = D^-½ K D^-½
on u, but a block needs only its own degrees.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy import sparse

from snugfit.execution.engine import Engine, consecutive_groups
from snugfit.execution.exchange import Exchange, Inbox
from snugfit.execution.tall import StoredTall, Tall, materialise
from snugfit.kernels import gram, tile_bytes
from snugfit_storage.records import Record, load_record, save_record
from snugfit_storage.store import Store

PANEL_BLOCKS = 2  # a block reads its halo in panels of at most this many blocks' worth of rows
Factor = tuple[float, float]  # (root, scale) stands for scale × (L - root)


def save_graph_block(
    store: Store,
    block: int,
    block_nodes: np.ndarray,
    rows: np.ndarray,
    columns: np.ndarray,
    weights: np.ndarray,
    block_rows: int,
) -> np.ndarray:
    """Store a block of a symmetric K, normalised. Return the nodes it needs from each block.

    `rows` count within the block and `columns` over all nodes. Repeated entries are summed.
    """
    first, last = block_nodes[block : block + 2]
    own = np.arange(last - first, dtype=np.int32)
    degrees = np.bincount(rows, weights, len(own))
    lonely = degrees == 0  # only where the graph has a single node
    degrees[lonely] = 1
    # The diagonal is stored even where it is zero, so that a shift costs nothing.
    needed, places = np.unique(np.concatenate([columns, first + own]), return_inverse=True)
    entries = np.concatenate([weights / degrees[rows], lonely], dtype=np.float32)
    places = places.astype(np.int32)
    matrix = sparse.csr_array((entries, (np.concatenate([rows, own]), places)))
    del entries, places

    sender_starts = np.searchsorted(needed, block_nodes)
    needs = np.diff(sender_starts)
    panels = consecutive_groups(needs, PANEL_BLOCKS * block_rows)
    for panel, (low, high) in enumerate(panels):
        part = matrix[:, sender_starts[low] : sender_starts[high]]
        owners = np.repeat(own, np.diff(part.indptr))
        diagonal = np.flatnonzero(needed[sender_starts[low] + part.indices] == first + owners)
        csr = {"data": part.data, "indices": part.indices, "indptr": part.indptr}
        save_record(store, f"{block}.{panel}", csr | {"diagonal": diagonal.astype(np.int32)})

    # By symmetry, the nodes that another block needs are those with an edge into it.
    senders = np.repeat(np.arange(len(needs), dtype=np.int32), needs)
    wanted = sparse.csc_array(
        (
            np.ones(matrix.nnz, bool),
            (np.repeat(own, np.diff(matrix.indptr)), senders[matrix.indices]),
        ),
        (len(own), len(needs)),
    )
    layout = {"panels": np.array(panels), "send_rows": wanted.indices, "send_starts": wanted.indptr}
    save_record(store, str(block), layout | {"degrees": degrees})
    return needs


@dataclass(frozen=True)
class GraphOperator:
    engine: Engine
    store: Store
    sent: np.ndarray  # senders × receivers: rows that move at each step, a block's own included
    slab: int = 2**16  # columns that are exchanged together

    @classmethod
    def of_matrix(cls, affinity: sparse.csr_array) -> GraphOperator:
        """A graph that fits in memory, as one block."""
        engine, size, entries = Engine.in_memory(), affinity.shape[0], affinity.tocoo()
        store, bounds = engine.scratch / "matrix", np.array([0, size])
        needs = save_graph_block(store, 0, bounds, entries.row, entries.col, entries.data, size)
        return cls(engine, store, needs[:, None])

    @property
    def size(self) -> int:
        return int(np.trace(self.sent))

    def slab_within(self, limit: int, columns: int) -> int:
        """The columns to exchange together, so that one step's halos take at most `limit` bytes."""
        slabs = -(-columns // max(1, limit // int(4 * self.sent.sum())))
        return -(-columns // slabs)

    def polynomial(self, name: str, tall: Tall, factors: Sequence[Factor]) -> StoredTall:
        """Apply the product of the factors: one pass for each."""
        engine, blocks = self.engine.within(name), range(len(self.sent))
        result = StoredTall(engine.scratch / "result", tall.columns, self.slab)
        for first in range(0, tall.columns, self.slab):
            columns = slice(first, min(tall.columns, first + self.slab))
            row = np.dtype((np.float32, (columns.stop - first,)))
            steps = [f"{first}.{step}" for step in range(len(factors))]
            halos = [Exchange(engine.scratch / step, row, len(blocks)) for step in steps]
            post = functools.partial(_post, self.store, tall, columns, halos[0])
            engine.map(f"{first}.post", post, blocks)
            targets: list[Exchange | StoredTall] = [*halos[1:], result]
            for step, factor, halo, target in zip(steps, factors, halos, targets, strict=True):
                apply = functools.partial(_apply, self.store, factor, target, first)
                engine.map(step, apply, halo.inboxes(self.sent))
                engine.discard(halo.store)
        return result

    def gram(self, name: str, talls: Sequence[Tall]) -> np.ndarray:
        """Inner products of the columns of the talls, side by side."""
        task = functools.partial(_gram, self.store, talls)
        return self.engine.total(name, task, range(len(self.sent)))["gram"]

    def keep(self, name: str, tall: Tall) -> StoredTall:
        return materialise(self.engine, name, tall, len(self.sent), self.slab)

    def discard(self, *talls: Tall) -> None:
        self.engine.discard(*(tall.store for tall in talls if isinstance(tall, StoredTall)))

    def decide(self, name: str, compute: Callable[[], Record]) -> Record:
        return self.engine.once(name, compute)


def operator_bytes(block_rows: int, columns: int, neighbors: int) -> int:
    """The larger of a step (a halo panel, two products, the entries) and a Gram pass."""
    step = block_rows * (4 * columns * (PANEL_BLOCKS + 2) + 30 * neighbors)
    return max(step, block_rows * 4 * columns * 5 + 4 * tile_bytes(1)) + 3 * 8 * (4 * columns) ** 2


def block_degrees(store: Store, block: int) -> np.ndarray:
    return load_record(store, str(block))["degrees"]


def _post(store: Store, tall: Tall, columns: slice, halos: Exchange, block: int) -> None:
    _send_halos(load_record(store, str(block)), halos, block, tall.read(block, columns))


def _send_halos(layout: Record, halos: Exchange, block: int, values: np.ndarray) -> None:
    starts = layout["send_starts"].tolist()
    pieces = (
        (to, values if to == block else values.take(layout["send_rows"][start:stop], axis=0))
        for to, (start, stop) in enumerate(pairwise(starts))
        if stop > start
    )
    halos.send(block, pieces)


def _apply(
    store: Store, factor: Factor, target: Exchange | StoredTall, first_column: int, inbox: Inbox
) -> None:
    root, scale = factor
    layout = load_record(store, str(inbox.block))
    total = None
    for panel, senders in enumerate(layout["panels"].tolist()):
        part, halo = load_record(store, f"{inbox.block}.{panel}"), inbox.read(senders)
        data = part["data"] * np.float32(scale)
        data[part["diagonal"]] -= root * scale
        shape = len(layout["degrees"]), len(halo)
        product = sparse.csr_array((data, part["indices"], part["indptr"]), shape) @ halo
        total = product if total is None else np.add(total, product, out=total)
        del part, halo, data, product
    assert total is not None
    if isinstance(target, Exchange):
        _send_halos(layout, target, inbox.block, total)
    else:
        target.write(inbox.block, total, first_column)


def _gram(store: Store, talls: Sequence[Tall], block: int) -> Record:
    scales = np.sqrt(block_degrees(store, block))
    return {"gram": gram([tall.read(block) for tall in talls], scales)}
