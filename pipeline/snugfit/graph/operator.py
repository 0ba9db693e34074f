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

from snugfit.execution.engine import Engine, Span, consecutive_groups
from snugfit.execution.exchange import Exchange, Inbox
from snugfit.execution.tall import StoredTall, Tall, materialise
from snugfit.kernels import gram, tile_bytes
from snugfit_storage.records import Record, load_record, save_record
from snugfit_storage.store import Store

PANEL_BLOCKS = 2  # a block reads its halo in panels of at most this many blocks' worth of rows
Factor = tuple[float, float]  # (root, scale) stands for scale × (L - root)


class BlockWriter:
    """Stores a block of a symmetric K, normalised, as panels of columns.

    Entries come a few blocks of columns at a time, so hubs cannot make a block too large to build.
    """

    def __init__(
        self,
        store: Store,
        block: int,
        block_nodes: np.ndarray,
        degrees: np.ndarray,
        block_rows: int,
    ) -> None:
        self.store, self.block, self.block_nodes = store, block, block_nodes
        self.lonely = degrees == 0  # only where the graph has a single node
        self.degrees, self.panel_rows = degrees + self.lonely, PANEL_BLOCKS * block_rows
        self.needs = np.zeros(len(block_nodes) - 1, np.int64)  # nodes, from each block
        self.panels: list[Span] = []
        self.wanted: list[np.ndarray] = []  # for each block, the nodes that it needs from this one

    def add(
        self, senders: Span, rows: np.ndarray, columns: np.ndarray, weights: np.ndarray
    ) -> None:
        """All entries whose columns lie in the next range of blocks. Repeated ones are summed.

        `rows` count within this block, and `columns` over all nodes.
        """
        size, first = len(self.degrees), self.block_nodes[self.block]
        # The diagonal is stored even where it is zero, so that a shift costs nothing.
        own = np.arange(size if senders[0] <= self.block < senders[1] else 0, dtype=np.int32)
        needed, places = np.unique(np.concatenate([columns, first + own]), return_inverse=True)
        entries = np.concatenate([weights / self.degrees[rows], self.lonely[own]], dtype=np.float32)
        places = places.astype(np.int32)
        matrix = sparse.csc_array(
            (entries, (np.concatenate([rows, own]), places)), (size, len(needed))
        )
        del entries, places

        starts = np.searchsorted(needed, self.block_nodes[senders[0] : senders[1] + 1])
        self.needs[slice(*senders)] = np.diff(starts)
        # By symmetry, the nodes that another block needs are those with an edge into it.
        for low, high in pairwise(matrix.indptr[starts]):
            touched = np.zeros(size, bool)
            touched[matrix.indices[low:high]] = True
            self.wanted.append(np.flatnonzero(touched).astype(np.int32))
        for low, high in consecutive_groups(np.diff(starts), self.panel_rows):
            part = matrix[:, starts[low] : starts[high]].tocsr()
            owners = np.repeat(np.arange(size, dtype=np.int32), np.diff(part.indptr))
            diagonal = np.flatnonzero(needed[starts[low] + part.indices] == first + owners)
            csr = {"data": part.data, "indices": part.indices, "indptr": part.indptr}
            key = f"{self.block}.{len(self.panels)}"
            save_record(self.store, key, csr | {"diagonal": diagonal.astype(np.int32)})
            self.panels.append((senders[0] + low, senders[0] + high))

    def finish(self) -> np.ndarray:
        """Return the count of nodes that this block needs from each."""
        layout = {
            "panels": np.array(self.panels),
            "send_rows": np.concatenate(self.wanted),
            "send_starts": np.cumsum([0, *map(len, self.wanted)]),
            "degrees": self.degrees,
        }
        save_record(self.store, str(self.block), layout)
        return self.needs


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
        store = engine.scratch / "matrix"
        writer = BlockWriter(store, 0, np.array([0, size]), affinity.sum(axis=1, dtype=float), size)
        writer.add((0, 1), entries.row, entries.col, entries.data)
        return cls(engine, store, writer.finish()[:, None])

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
