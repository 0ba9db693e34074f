"""The one way in which rows move between blocks.

Each sender writes a single object that holds a sealed piece for each receiver, and each receiver
reads its pieces by range, in batches of a bounded size however skewed the keys are. Blocks grow
with the square root of the row count, so that the pieces, blocks² of them, grow only linearly.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike

from snugfit.execution.engine import Span, consecutive_groups
from snugfit_storage.store import Store
from snugfit_storage.store.checksums import read_sealed, sealed
from snugfit_storage.store.records import Record

SEAL_BYTES = 4
Pieces = Iterable[tuple[int, np.ndarray]]


@dataclass(frozen=True)
class Exchange:
    store: Store
    dtype: np.dtype
    receivers: int

    def pack(self, **fields: np.ndarray) -> np.ndarray:
        packed = np.empty(len(next(iter(fields.values()))), self.dtype)
        for name, values in fields.items():
            packed[name] = values
        return packed

    def send(self, sender: int, pieces: Pieces) -> Record:
        """Write pieces, given in the order of their receivers. Return the sender's receipt."""
        counts = np.zeros(self.receivers, np.int64)

        def buffers() -> Iterator[np.ndarray | bytes]:
            for receiver, piece in pieces:
                counts[receiver] = len(piece)
                if len(piece):
                    yield from sealed(piece)

        self.store.write(str(sender), buffers())
        return {"sent": counts}

    def scatter(self, sender: int, receivers: ArrayLike, **fields: np.ndarray) -> Record:
        """Send each row of the fields to its receiver."""
        pieces = (
            (receiver, self.pack(**{name: values[rows] for name, values in fields.items()}))
            for receiver, rows in positions_by_key(np.asarray(receivers))
        )
        return self.send(sender, pieces)

    def inboxes(self, sent: np.ndarray) -> list[Inbox]:
        """One for each receiver, from the senders × receivers counts."""
        sizes = sent * self.dtype.itemsize + SEAL_BYTES * (sent > 0)
        offsets = np.cumsum(sizes, axis=1) - sizes
        return [
            Inbox(self.store, self.dtype, block, sent[:, block], offsets[:, block])
            for block in range(self.receivers)
        ]


@dataclass(frozen=True)
class Inbox:
    store: Store
    dtype: np.dtype
    block: int
    counts: np.ndarray  # by sender
    offsets: np.ndarray

    def read(self, senders: Span | None = None) -> np.ndarray:
        """The pieces of a range of senders, or of all, joined in order."""
        first, last = senders or (0, len(self.counts))
        counts = self.counts[first:last].tolist()
        received, filled = np.empty(sum(counts), self.dtype), 0
        for sender, count in enumerate(counts, first):
            if count:
                target = received[filled : filled + count]
                read_sealed(self.store, str(sender), target, int(self.offsets[sender]))
                filled += count
        return received

    def groups(self, rows: int) -> list[Span]:
        """Ranges of senders that together sent about `rows` rows."""
        return consecutive_groups(self.counts, rows)

    def by_sender(self, senders: Span, values: np.ndarray) -> Pieces:
        """Cut values that match `read(senders)` row for row into a piece for each sender."""
        ends = np.cumsum(self.counts[slice(*senders)])
        return zip(range(*senders), np.split(values, ends[:-1]), strict=True)


def positions_by_key(keys: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Each distinct key, ascending, with the positions that hold it."""
    if not len(keys):
        return iter(())
    lowest = keys.min()
    narrow = (keys - lowest).astype(np.min_scalar_type(keys.max() - lowest))  # sorts by radix
    order = np.argsort(narrow, kind="stable")
    ordered = keys[order]
    cuts = [0, *(np.flatnonzero(ordered[1:] != ordered[:-1]) + 1).tolist(), len(keys)]
    return ((int(ordered[a]), order[a:b]) for a, b in pairwise(cuts))


def ranges_holding(starts: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    """For numbers from 0 to below the last of the ascending `starts`, the range that each is in."""
    if starts[-1] > 8 * numbers.size:
        return np.searchsorted(starts, numbers, "right").astype(np.int32) - 1
    # A table is several times as fast as bisection.
    ranges = np.arange(len(starts) - 1, dtype=np.min_scalar_type(len(starts)))
    return np.repeat(ranges, np.diff(starts)).take(numbers).astype(np.int32)
