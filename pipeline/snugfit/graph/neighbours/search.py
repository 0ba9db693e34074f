"""Nearest nodes, out of core: an inverted-file search in which queries travel to the cells.

A cell meets all its queries in one matrix product, and FAISS keeps each query's heap. The same
three steps (ask, answer, collect) serve the graph's own nodes and unseen rows.
"""

import functools
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

import numpy as np

from snugfit.execution.engine import Engine, Results, Span
from snugfit.execution.exchange import Exchange, Inbox, Pieces
from snugfit.graph.neighbours.index import NodeIndex
from snugfit.graph.neighbours.regions import single_threaded_faiss
from snugfit.numerics.distances import DistancesTo
from snugfit.numerics.grouping import positions_by_key
from snugfit.numerics.tiling import tile_bytes, tiles
from snugfit_storage.store.records import Record
from snugfit_storage.store.rowarray import RowArray


class Nearest:
    """For each query, the best `count` so far. Unfilled places have id -1."""

    def __init__(self, queries: int, count: int, bounds: np.ndarray | None = None) -> None:
        self._heaps = single_threaded_faiss().ResultHeap(queries, count)
        self.distances, self.ids = self._heaps.D, self._heaps.I
        if bounds is not None:
            self.distances[:] = bounds[:, None]

    def offer(self, queries: np.ndarray, distances: np.ndarray, ids: np.ndarray) -> None:
        """`ids` names the columns of `distances`, or each of its entries."""
        if len(queries):
            self._heaps.add_result_subset(queries, distances, ids)

    def offer_first(self, queries: np.ndarray, distances: np.ndarray, ids: np.ndarray) -> None:
        """The same for empty heaps, which are spared the many that would enter and leave again."""
        if (count := self.ids.shape[1]) < distances.shape[1]:
            last = np.partition(distances, count - 1, axis=1)[:, count - 1]
            bounds = np.minimum(np.nextafter(last, np.float32(np.inf)), self.bounds[queries])
            self.distances[queries] = bounds[:, None]
        self.offer(queries, distances, ids)

    def offer_found(self, queries: np.ndarray, distances: np.ndarray, ids: np.ndarray) -> None:
        self.offer(queries, np.where(ids < 0, np.float32(np.inf), distances), ids)

    @property
    def bounds(self) -> np.ndarray:
        """The distance that an offer must be under, until the heaps are sorted."""
        return self.distances[:, 0]

    def sort(self) -> None:
        self._heaps.finalize()


# Sees the distances to each cell but a query's own, with their queries and the cell's first node.
Witness = Callable[[np.ndarray, np.ndarray, int], None]
# Gives the witness for a batch of questions, from these senders.
Witnessing = Callable[[Span, np.ndarray], AbstractContextManager[Witness | None]]
# Takes rows that end in padded points, and their cells.
Scan = Callable[[np.ndarray, np.ndarray, Nearest, Witness | None], None]


@dataclass(frozen=True)
class Search:
    index: NodeIndex
    count: int
    probes: int
    questions: Exchange
    answers: Exchange

    @classmethod
    def between(
        cls, engine: Engine, index: NodeIndex, askers: int, count: int, probes: int
    ) -> Search:
        probes = min(probes, len(index.centroids))
        point = ("point", np.float32, (index.centroids.shape[1] + 2,))
        cells = ("cells", np.int32, (probes,))
        question = np.dtype([("query", np.int32), ("bound", np.float32), cells, point])
        found = [("distances", np.float32, (count,)), ("ids", index.id_type, (count,))]
        answer = np.dtype([("query", np.int32), *found])
        questions = Exchange(engine.scratch / "questions", question, index.blocks)
        return cls(
            index, count, probes, questions, Exchange(engine.scratch / "answers", answer, askers)
        )

    def choose_cells(
        self, points: np.ndarray, region: int, homes: np.ndarray | None = None
    ) -> np.ndarray:
        """The cells to probe for points of one region: each one's own, and then the nearest.

        A point's own cell is the nearest in its region, which need not be the nearest of all.
        """
        index = self.index
        near, (first, last) = index.near_cells[region], index.region_starts[region : region + 2]
        candidates = np.concatenate([np.arange(first, last), near[(near < first) | (near >= last)]])
        distances, inside = DistancesTo(index.centroids[candidates]), max(1, last - first)
        nearest = Nearest(len(points), self.probes)
        for tile in tiles(len(points), len(candidates) + points.shape[1]):
            found = distances(points[tile])
            own = found[:, :inside].argmin(axis=1) if homes is None else homes[tile] - first
            found[np.arange(len(found)), own] = -np.inf
            nearest.offer(np.arange(tile.start, tile.stop), found, candidates)
        nearest.sort()
        return nearest.ids.astype(np.int32)

    def scanner(self, block: int, nodes: np.ndarray | RowArray) -> Scan:
        """What offers each query the nodes of those of its cells that lie in this block."""
        first_cell, last_cell = self.index.block_cells[block : block + 2].tolist()
        starts, width = self.index.cell_starts, nodes.shape[1] + 2
        ids = np.arange(starts[first_cell], starts[last_cell])
        stretch = self.index.stretch(ids)

        @functools.cache
        def targets(cell: int) -> tuple[np.ndarray, DistancesTo]:
            own = slice(*starts[cell : cell + 2] - starts[first_cell])
            return ids[own], DistancesTo(nodes[own], stretch[own])

        def scan(
            rows: np.ndarray, cells: np.ndarray, nearest: Nearest, witness: Witness | None
        ) -> None:
            queries, ranks = np.nonzero((cells >= first_cell) & (cells < last_cell))
            # Nearest cells go first: a heap that is already tight turns most offers down at once.
            is_later = ranks > 0 if witness else np.diff(queries, prepend=-1) == 0
            rounds = np.where(is_later, last_cell, 0) + cells[queries, ranks]
            for key, places in positions_by_key(rounds):
                ids, distances = targets(key % last_cell)
                for tile in tiles(len(places), len(ids) + width):
                    asking = queries[places[tile]]
                    found = distances.of_padded(rows.take(asking, axis=0)[:, -width:])
                    if key < last_cell:
                        nearest.offer_first(asking, found, ids)
                        continue
                    nearest.offer(asking, found, ids)
                    if witness:
                        witness(found, asking, int(ids[0]))

        return scan

    def ask(
        self,
        asker: int,
        points: np.ndarray,
        cells: np.ndarray,
        bounds: np.ndarray,
        skip: int | None = None,
    ) -> Record:
        """Send each padded point to the blocks of its cells. Only answers within `bounds` count."""
        cell_blocks = np.repeat(np.arange(self.index.blocks), np.diff(self.index.block_cells))

        def pieces() -> Pieces:
            for block, places in positions_by_key(cell_blocks.astype(np.int32)[cells].ravel()):
                if block != skip:
                    asking = places // self.probes
                    at = asking[np.concatenate([[True], asking[1:] != asking[:-1]])]
                    fields = {
                        "bound": bounds[at],
                        "point": points.take(at, axis=0),
                        "cells": cells.take(at, axis=0),
                    }
                    yield block, self.questions.pack(query=at, **fields)

        return self.questions.send(asker, pieces())

    def run(self, engine: Engine, asked: Results, batch_rows: int) -> list[Inbox]:
        """Answer what `ask` has sent. Each asker gets an inbox to `collect` from."""
        questions = self.questions.inboxes(engine, asked.stacked("sent"))
        answered = engine.map("answer", functools.partial(self.answer, batch_rows), questions)
        engine.discard(self.questions.store)
        return self.answers.inboxes(engine, answered.stacked("sent"))

    def answer(self, batch_rows: int, inbox: Inbox, witnessing: Witnessing | None = None) -> Record:
        return self.answers.send(inbox.block, self._answers(batch_rows, inbox, witnessing))

    def _answers(self, batch_rows: int, inbox: Inbox, witnessing: Witnessing | None) -> Pieces:
        if not inbox.counts.any():
            return
        stored = self.index.points(inbox.block)
        few = inbox.counts.sum() * self.probes * stored.chunk_rows < len(stored)
        scan = self.scanner(inbox.block, stored if few else stored[:])
        for senders in inbox.groups(batch_rows):
            asked = inbox.read(senders)
            nearest = Nearest(len(asked), self.count, asked["bound"])
            with witnessing(senders, asked) if witnessing else nullcontext() as witness:
                scan(asked[:, None].view(np.float32), asked["cells"], nearest, witness)
            found = {"distances": nearest.distances, "ids": nearest.ids}
            for sender, piece in inbox.by_sender(
                senders, self.answers.pack(query=asked["query"], **found)
            ):
                yield sender, piece[piece["ids"].max(axis=1) >= 0]
            del asked, nearest, found, witness

    def collect(self, inbox: Inbox, nearest: Nearest) -> None:
        for senders in inbox.groups(len(nearest.ids)):
            found = inbox.read(senders)
            nearest.offer_found(found["query"], found["distances"], found["ids"])


def question_bytes(dimensions: int, probes: int) -> int:
    return 16 + 4 * (dimensions + probes)


def search_bytes(queries: int, nodes: int, dimensions: int, neighbors: int, probes: int) -> int:
    """A batch of questions, the pairs of query and cell, the answers, and a block's nodes twice."""
    per_query = 1.5 * question_bytes(dimensions, probes) + 44 * probes + 30 * neighbors
    return int(queries * per_query) + nodes * (8 * dimensions + 16) + 4 * tile_bytes(1)
