"""The learning problem: labelled rows and random ones, gathered once and held in memory."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from snugfit.embedding.pool import LINKS, Links, Pool
from snugfit.execution.engine import Engine, Span
from snugfit.execution.rows import RowBlocks, drawn
from snugfit.learning.rows import Batch, RowArrays
from snugfit.numerics.hashing import hash_uniform, mixed_bits, row_hashes
from snugfit.numerics.tiling import tiles
from snugfit_storage.labels.reading import Labels
from snugfit_storage.store.records import Record
from snugfit_storage.store.rowarray import RowArray

FOLDS = 5
USUAL_ANCHORS = 1024
KEPT_OF_EACH_CLASS = 8  # where only a sample of the labels is trained on


class Capacity(NamedTuple):
    """The sizes that a memory budget allows the experts. They all follow from the anchors."""

    anchors: int
    classes: int

    @property
    def level(self) -> int:
        """More anchors than this serve the kernel alone."""
        return min(self.anchors, USUAL_ANCHORS)

    @property
    def training_rows(self) -> int:
        return max(32 * self.level, KEPT_OF_EACH_CLASS * self.classes)

    @property
    def random_rows(self) -> int:
        return min(max(4096, 64 * self.classes), 16 * self.level)

    @property
    def scored_rows(self) -> int:
        """The most held-out rows, and pairs of neighbours, on which each expert is scored."""
        return max(64, min(2048, 512 * self.level // self.classes))

    @property
    def values(self) -> int:
        """The most numbers in one expert."""
        return 1024 * self.level


@dataclass(frozen=True)
class Problem:
    capacity: Capacity
    seed: int
    shares: np.ndarray  # of the classes, as far as the labels tell
    # The labels that count, each of which is in one fold:
    positions: np.ndarray  # among all labels
    all_codes: np.ndarray
    all_folds: np.ndarray  # -1 for the only label of a class, which is never held out
    all_nodes: np.ndarray  # in the pool
    # Those of them that are in memory, and those of these that the experts are scored on:
    trained: np.ndarray
    rows: Batch
    held: np.ndarray
    # Random rows, and a neighbour for each of the first:
    random_numbers: np.ndarray
    random: Batch
    neighbours: Batch
    pool: Pool
    tree_columns: np.ndarray  # empty for all columns

    @property
    def classes(self) -> int:
        return len(self.shares)

    @property
    def codes(self) -> np.ndarray:
        return self.all_codes[self.trained]

    @property
    def folds(self) -> np.ndarray:
        return self.all_folds[self.trained]

    def weights(self, codes: np.ndarray) -> np.ndarray:
        """With which each class has its share. Their mean is 1."""
        counts = np.bincount(codes, minlength=self.classes)
        return (self.shares * len(codes) / np.maximum(counts, 1))[codes].astype(np.float32)

    def scored_folds(self) -> Iterator[tuple[int, np.ndarray]]:
        """Each fold that is scored, and its places in `held`."""
        folds = self.folds[self.held]
        return ((int(fold), np.flatnonzero(folds == fold)) for fold in np.unique(folds))

    def score(self, logits: Callable[[Batch], np.ndarray], rows: Batch) -> np.ndarray:
        scores = np.empty((len(rows), self.classes), np.float32)
        for tile in tiles(len(rows), self.classes + rows.width):
            scores[tile] = logits(rows[tile])
        return scores


def gather_problem(
    engine: Engine,
    labels: Labels,
    arrays: RowArrays,
    blocks: RowBlocks,
    pool: Pool,
    capacity: Capacity,
    shares: np.ndarray,
    tree_columns: np.ndarray,
    seed: int,
) -> Problem:
    share = capacity.random_rows / blocks.rows
    items = [
        (span, labels.rows[slice(*np.searchsorted(labels.rows, span))]) for span in blocks.spans
    ]
    look = functools.partial(_look_at_links, arrays.links, share, seed)
    found = engine.map("look", look, items).joined()
    order = np.argsort(hash_uniform(found["random"], seed))
    random, partners = found["random"][order], found["partners"][order][: capacity.scored_rows]

    unlabelled = found["random_hashes"][~np.isin(found["random"], labels.rows)]
    positions = _counted(found["hashes"], labels.codes, unlabelled)
    codes = labels.codes[positions]
    turns = _turns(codes, seed)
    counts = np.bincount(codes, minlength=len(shares))
    folds = np.where(counts[codes] > 1, (turns + (np.cumsum(counts) - counts)[codes]) % FOLDS, -1)
    chances = np.where(
        turns < KEPT_OF_EACH_CLASS, turns - KEPT_OF_EACH_CLASS, turns / counts[codes]
    )
    trained = np.sort(np.argsort(chances, kind="stable")[: capacity.training_rows])

    wanted = labels.rows[positions[trained]], random, pool.rows[partners]
    rows, random_rows, neighbours = _take(engine, arrays, blocks, wanted)
    return Problem(
        capacity,
        seed,
        shares,
        positions,
        codes,
        folds,
        found["nodes"][positions],
        trained,
        rows,
        _held_out(folds[trained], capacity, seed),
        random,
        random_rows,
        neighbours,
        pool,
        tree_columns,
    )


def _turns(codes: np.ndarray, seed: int) -> np.ndarray:
    """Each label's place in a random order of its class."""
    order = np.lexsort((hash_uniform(np.arange(len(codes)), seed), codes))
    turns = np.empty(len(codes), np.int64)
    turns[order] = np.arange(len(codes)) - np.searchsorted(codes[order], codes[order])
    return turns


def _held_out(folds: np.ndarray, capacity: Capacity, seed: int) -> np.ndarray:
    """Each fold costs a fit, so only as many are scored as give some hundreds of rows."""
    affordable = np.clip(160 // capacity.classes, 1, FOLDS)
    scored = min(affordable, -(-800 * FOLDS // len(folds)))
    held = np.flatnonzero((folds >= 0) & (folds < scored))
    return np.sort(held[np.argsort(hash_uniform(held, seed + 1))[: capacity.scored_rows]])


def _counted(hashes: np.ndarray, codes: np.ndarray, unlabelled: np.ndarray) -> np.ndarray:
    """The positions of the labels that count.

    Labelled copies are separate observations where their labels disagree, or where unlabelled rows
    have labelled copies about as often, as in a table of a few categories. Otherwise one judgement
    was given to every copy, and they would vouch for each other.
    """
    firsts = np.unique(hashes ^ mixed_bits(codes, 0), return_index=True)[1]
    values, counts = np.unique(hashes, return_counts=True)
    disagree = len(firsts) - len(values) > 0.05 * np.count_nonzero(counts > 1)
    copied_share = counts[counts > 1].sum() / len(hashes)
    natural = np.isin(unlabelled, values).sum() > 0.5 * copied_share * len(unlabelled)
    return np.arange(len(codes)) if disagree or natural else np.sort(firsts)


def _look_at_links(
    stored: RowArray, share: float, seed: int, item: tuple[Span, np.ndarray]
) -> Record:
    span, labelled = item
    random = drawn(span, share, seed)
    links = Links.of(stored.take(np.concatenate([labelled, random])))
    # Copies and near-copies are one node, and so have the same links.
    radii = np.ascontiguousarray(links.radii).view(np.int32) >> 12  # without their rounding
    hashes = row_hashes(np.column_stack([links.own, links.nodes, radii]))
    count = len(labelled)
    passed = links.weights[count:].cumsum(axis=1) < hash_uniform(random, seed + 1)[:, None]
    picks = np.minimum(passed.sum(axis=1), LINKS - 1)
    return {
        "nodes": links.own[:count],
        "hashes": hashes[:count],
        "random": random,
        "random_hashes": hashes[count:],
        "partners": links.nodes[count:][np.arange(len(random)), picks],
    }


def _take(
    engine: Engine, arrays: RowArrays, blocks: RowBlocks, wanted: tuple[np.ndarray, ...]
) -> list[Batch]:
    """A batch for each list of rows, in its order, from one pass."""
    rows = np.unique(np.concatenate(wanted))
    parts = [
        part for span in blocks.spans if len(part := rows[slice(*np.searchsorted(rows, span))])
    ]
    taken: list[Record] = [{} for _ in wanted]
    results = engine.map("take", functools.partial(_take_rows, arrays), parts)
    for part, found in zip(parts, results, strict=True):
        for numbers, batch in zip(wanted, taken, strict=True):
            here = (numbers >= part[0]) & (numbers <= part[-1])
            for name, values in found.items():
                if name not in batch:
                    batch[name] = np.empty((len(numbers), values.shape[1]), values.dtype)
                batch[name][here] = values[np.searchsorted(part, numbers[here])]
    return [Batch(arrays.geometry, **batch) for batch in taken]


def _take_rows(arrays: RowArrays, rows: np.ndarray) -> Record:
    return {name: value for name, value in vars(arrays[rows]).items() if name != "geometry"}
