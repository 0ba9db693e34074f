"""Each node's nearest other nodes: all that graph building needs of the search."""

import functools
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass

import numpy as np

from snugfit.execution.engine import Engine, Results, Span, spans
from snugfit.execution.exchange import Inbox
from snugfit.graph.neighbours.index import NodeIndex
from snugfit.graph.neighbours.reverse import reverse_offers
from snugfit.graph.neighbours.search import Nearest, Search, Witness
from snugfit.numerics.distances import padded
from snugfit.numerics.grouping import ranges_holding
from snugfit_storage.store import Store
from snugfit_storage.store.records import Record, load_record, save_record


@dataclass(frozen=True)
class NeighbourLists:
    """For the nodes of one block, nearest first. Unfilled places have id -1."""

    block: int
    ids: np.ndarray
    distances: np.ndarray  # squared


@dataclass(frozen=True)
class _Progress:
    """The heaps of all nodes before a wave of blocks asks, and the cells that each probes."""

    search: Search
    store: Store
    wave: int = 0

    @property
    def heaps(self) -> Store:
        return self.store / f"heaps-{self.wave}"

    def probed(self, block: int) -> Record:
        return load_record(self.store, f"probed/{block}")

    def load(self, block: int, answers: Inbox | None) -> Nearest:
        """With the last wave's answers."""
        stored = load_record(self.heaps, str(block))
        nearest = Nearest(*stored["ids"].shape)
        nearest.distances[:], nearest.ids[:] = stored["distances"], stored["ids"]
        if answers:
            self.search.collect(answers, nearest)
        return nearest

    def save(self, block: int, nearest: Nearest) -> None:
        ids = nearest.ids.astype(self.search.index.id_type)
        save_record(self.heaps, str(block), {"distances": nearest.distances, "ids": ids})


def map_neighbour_lists(
    engine: Engine,
    index: NodeIndex,
    task: Callable[[NeighbourLists], Record],
    *,
    neighbors: int,
    probes: int,
    batch_rows: int,
    wave_blocks: int,
) -> Results:
    """Hand the lists of each block to `task` unstored. Blocks ask the others in waves."""

    def search_in(place: Engine) -> Search:
        return Search.between(place, index, index.blocks, neighbors + 1, probes)

    now, blocks = _Progress(search_in(engine), engine.scratch / "nearest"), range(index.blocks)
    engine.map("own", functools.partial(_search_own_block, now), blocks)
    answers: Sequence[Inbox | None] = [None] * index.blocks
    for first, last in spans(index.blocks, wave_blocks) if index.blocks > 1 else ():
        wave, sent = engine.within(f"from-{first}"), np.zeros((index.blocks,) * 2, np.int64)
        after = _Progress(search_in(wave), now.store, now.wave + 1)
        ask = functools.partial(_ask, now, after.search)
        sent[first:last] = wave.map("ask", ask, blocks[first:last]).stacked("sent")
        inboxes = zip(after.search.questions.inboxes(wave, sent), answers, strict=True)
        answered = wave.map("answer", functools.partial(_answer, now, after, batch_rows), inboxes)
        engine.discard(after.search.questions.store, now.search.answers.store, now.heaps)
        now, answers = after, after.search.answers.inboxes(wave, answered.stacked("sent"))
    results = engine.map("link", functools.partial(_hand_over, now, task), enumerate(answers))
    engine.discard(now.search.answers.store, now.store)
    return results


def _search_own_block(progress: _Progress, block: int) -> None:
    search, index = progress.search, progress.search.index
    rows, nodes = padded(index.points(block)[:]), np.arange(*index.node_span(block))
    points, homes = rows[:, :-2], ranges_holding(index.cell_starts, nodes)
    regions = index.region_slices(block)
    cells = np.concatenate([search.choose_cells(points[at], r, homes[at]) for r, at in regions])
    nearest = Nearest(len(points), search.count)
    with reverse_offers(index, block, nearest, cells, nodes, homes) as witness:
        search.scanner(block, points)(rows, cells, nearest, witness)
    save_record(progress.store, f"probed/{block}", {"cells": cells, "bounds": nearest.bounds})
    progress.save(block, nearest)


def _ask(progress: _Progress, search: Search, block: int) -> Record:
    return search.ask(
        block, padded(search.index.points(block)[:]), **progress.probed(block), skip=block
    )


def _answer(
    now: _Progress, after: _Progress, batch_rows: int, item: tuple[Inbox, Inbox | None]
) -> Record:
    (questions, answers), index = item, now.search.index
    block = questions.block
    nearest, probed = now.load(block, answers), now.probed(block)["cells"]

    def witnessing(senders: Span, asked: np.ndarray) -> AbstractContextManager[Witness | None]:
        firsts = np.repeat(index.block_nodes[slice(*senders)], questions.counts[slice(*senders)])
        homes = asked["cells"][:, 0].copy()
        return reverse_offers(index, block, nearest, probed, firsts + asked["query"], homes)

    sent = after.search.answer(batch_rows, questions, witnessing)
    after.save(block, nearest)
    return sent


def _hand_over(
    progress: _Progress, task: Callable[[NeighbourLists], Record], item: tuple[int, Inbox | None]
) -> Record:
    return task(_finished(progress, *item))


def _finished(progress: _Progress, block: int, answers: Inbox | None) -> NeighbourLists:
    index, nearest = progress.search.index, progress.load(block, answers)
    nearest.sort()
    # A node may be absent from its own list, so drop it by id, or else drop the farthest.
    is_other = nearest.ids != np.arange(*index.node_span(block))[:, None]
    if np.count_nonzero(~is_other) < len(is_other):
        is_other[is_other.all(axis=1), -1] = False
    ids, distances = (a[is_other].reshape(len(a), -1) for a in (nearest.ids, nearest.distances))
    return NeighbourLists(block, ids.astype(index.id_type), distances)
