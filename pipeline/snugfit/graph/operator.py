"""The graph as an operator on tall matrices.

It applies P = D⁻¹K to f = D^-½u, and takes inner products weighted by D. That is L = D^-½ K D^-½
on u, but a block needs only its own degrees.

Columns do not mix, so a polynomial is applied a slab of them at a time. Where a task can hold a
slab for all nodes, it takes that slab through every step alone, and threads of one process share
one. Otherwise each step is a pass over the blocks, which exchange their halos through the store.
All give the same bits.
"""

import functools
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy import sparse

from snugfit.execution.engine import Engine, Span, spans
from snugfit.execution.exchange import Exchange, Inbox
from snugfit.execution.memory import MMAP_THRESHOLD, release_freed_memory
from snugfit.execution.tall import StoredTall, Tall, materialise
from snugfit.graph.matrix import (
    PANEL_BLOCKS,
    BlockLayout,
    BlockWriter,
    Factor,
    block_degrees,
    block_layout,
    block_product,
    load_panel,
)
from snugfit.numerics.linear_algebra import gram
from snugfit.numerics.tiling import tile_bytes
from snugfit_storage.store import Store
from snugfit_storage.store.records import Record

EVERY_COLUMN = 2**16


@dataclass(frozen=True)
class GraphOperator:
    engine: Engine
    store: Store
    sent: np.ndarray  # senders × receivers: rows that move at each step, a block's own included
    slab: int = EVERY_COLUMN  # columns that are worked on together
    held_columns: int = 0  # that one task has room for, over all nodes
    holds_matrix: bool = False  # it has room for the matrix too, and reads that only once
    shares_slab: bool = False  # the driver holds the columns, and its threads take the blocks

    @classmethod
    def of_matrix(cls, affinity: sparse.csr_array) -> GraphOperator:
        """A graph that fits in memory, as one block."""
        engine, size, entries = Engine.in_memory(), affinity.shape[0], affinity.tocoo()
        store = engine.scratch / "matrix"
        writer = BlockWriter(store, 0, np.array([0, size]), affinity.sum(axis=1, dtype=float), size)
        writer.add((0, 1), entries.row, entries.col, entries.data)
        sent = writer.finish()[:, None]
        return cls(engine, store, sent, held_columns=EVERY_COLUMN, holds_matrix=True)

    @property
    def size(self) -> int:
        return int(np.trace(self.sent))

    def slab_within(self, limit: int, columns: int) -> int:
        """A slab that a task can hold, if any, and whose halos take at most `limit` bytes."""
        slabs = -(-columns // max(1, limit // int(4 * self.sent.sum())))
        return min(-(-columns // slabs), self.held_columns or columns)

    def polynomial(self, name: str, tall: Tall, factors: Sequence[Factor]) -> StoredTall:
        """Apply the product of the factors: one pass over the matrix for each."""
        engine = self.engine.within(name)
        result = StoredTall(engine.scratch / "result", tall.columns, self.slab)
        slabs = spans(tall.columns, self.slab)
        if self.slab <= self.held_columns:
            run = engine.side_by_side if self.shares_slab else _one_by_one
            task = functools.partial(
                _apply_to_slab, run, self.store, self.sent, self.holds_matrix, tall, factors, result
            )
            (engine.in_turn if self.shares_slab else engine.map)("slabs", task, slabs)
        else:
            step = functools.partial(self._apply_by_blocks, engine, tall, factors, result)
            engine.in_turn("slabs", step, slabs)
        engine.discard(engine.scratch / "halos")  # an attempt with less memory may have left some
        return result

    def _apply_by_blocks(
        self, engine: Engine, tall: Tall, factors: Sequence[Factor], result: StoredTall, slab: Span
    ) -> None:
        blocks, first = range(len(self.sent)), slab[0]
        row = np.dtype((np.float32, (slab[1] - first,)))
        steps = [f"{first}.{step}" for step in range(len(factors))]
        halos = [Exchange(engine.scratch / f"halos/{step}", row, len(blocks)) for step in steps]
        post = functools.partial(_post, self.store, tall, slice(*slab), halos[0])
        engine.map(f"{first}.post", post, blocks)
        targets: list[Exchange | StoredTall] = [*halos[1:], result]
        for step, factor, halo, target in zip(steps, factors, halos, targets, strict=True):
            apply = functools.partial(_apply, self.store, factor, target, first)
            engine.map(step, apply, halo.inboxes(engine, self.sent))
            engine.discard(halo.store)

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
    """The larger of a step and a Gram pass. Halos of uneven size leave gaps in the heap."""
    step = _step_bytes(block_rows, columns, neighbors)
    return max(step, block_rows * 4 * columns * 6 + 4 * tile_bytes(1)) + 3 * 8 * (4 * columns) ** 2


def slab_bytes(
    nodes: int, block_rows: int, columns: int, neighbors: int, threads: int, slack: float
) -> int:
    """The values before and after a step, and each thread's work on a block."""
    values = 4 * nodes * columns
    if values > MMAP_THRESHOLD:  # they get pages of their own, to which the allocator adds no slack
        values = int(values / slack)
    gaps = 3 * 4 * block_rows * columns  # products of uneven size leave them in the heap
    return 2 * values + threads * (_step_bytes(block_rows, columns, neighbors) + gaps)


def _step_bytes(block_rows: int, columns: int, neighbors: int) -> int:
    """A panel of the halo, two products, and the entries."""
    return block_rows * (4 * columns * (PANEL_BLOCKS + 2) + 30 * neighbors + 12 * PANEL_BLOCKS)


def _one_by_one(jobs: Sequence[Callable[[], None]]) -> None:
    for job in jobs:
        job()


def _apply_to_slab(
    run: Callable[[Sequence[Callable[[], None]]], None],
    store: Store,
    sent: np.ndarray,
    holds_matrix: bool,
    tall: Tall,
    factors: Sequence[Factor],
    result: StoredTall,
    slab: Span,
) -> None:
    sizes = sent.diagonal().tolist()
    blocks = [slice(*ends) for ends in pairwise(np.cumsum([0, *sizes]).tolist())]
    halos = [
        [sent[slice(*senders), block].sum() for senders in block_layout(store, block).panels]
        for block in range(len(blocks))
    ]
    longest = max(map(max, halos))
    load = functools.lru_cache(None if holds_matrix else 0)(functools.partial(load_panel, store))
    if 4 * sum(sizes) * (slab[1] - slab[0]) > MMAP_THRESHOLD // 4:
        release_freed_memory()  # such arrays get fresh pages, whatever earlier tasks have freed
    values: np.ndarray = np.empty((sum(sizes), slab[1] - slab[0]), np.float32)
    following = np.empty_like(values)

    @functools.cache
    def room_of(_thread: int) -> np.ndarray:
        """Halos of uneven size would leave gaps in the heap."""
        return np.empty((longest, values.shape[1]), np.float32)

    def read(block: int) -> None:
        values[blocks[block]] = tall.read(block, slice(*slab))

    def step(factor: Factor, block: int) -> None:
        room = room_of(threading.get_ident())
        panels = (load(block, panel) for panel in range(len(halos[block])))
        parts = (
            (panel, values.take(panel["nodes"], 0, room[: len(panel["nodes"])], mode="clip"))
            for panel in panels
        )
        block_product(factor, parts, following[blocks[block]])

    def write(block: int) -> None:
        result.write(block, values[blocks[block]], slab[0])

    def each_block(work: Callable[..., None], *arguments: Factor) -> None:
        run([functools.partial(work, *arguments, block) for block in range(len(blocks))])

    each_block(read)
    for factor in factors:
        each_block(step, factor)
        values, following = following, values
    each_block(write)


def _post(store: Store, tall: Tall, columns: slice, halos: Exchange, block: int) -> None:
    _send_halos(block_layout(store, block), halos, block, tall.read(block, columns))


def _send_halos(layout: BlockLayout, halos: Exchange, block: int, values: np.ndarray) -> None:
    starts = layout.send_starts.tolist()
    pieces = (
        (to, values if to == block else values.take(layout.send_rows[start:stop], axis=0))
        for to, (start, stop) in enumerate(pairwise(starts))
        if stop > start
    )
    halos.send(block, pieces)


def _apply(
    store: Store, factor: Factor, target: Exchange | StoredTall, first_column: int, inbox: Inbox
) -> None:
    layout = block_layout(store, inbox.block)
    parts = (
        (load_panel(store, inbox.block, panel), inbox.read(senders))
        for panel, senders in enumerate(layout.panels.tolist())
    )
    total = block_product(factor, parts)
    if isinstance(target, Exchange):
        _send_halos(layout, target, inbox.block, total)
    else:
        target.write(inbox.block, total, first_column)


def _gram(store: Store, talls: Sequence[Tall], block: int) -> Record:
    scales = np.sqrt(block_degrees(store, block))
    return {"gram": gram([tall.read(block) for tall in talls], scales)}
