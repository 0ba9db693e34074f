"""The one way in which rows move between blocks.

Each sender writes a single object that holds a sealed piece for each receiver, and each receiver
reads its pieces by range, in batches of a bounded size however skewed the keys are.

Among many blocks the pieces are small, and a request for each would cost blocks². Those are
relayed: a task copies the pieces of some senders for some receivers into one object, receiver by
receiver. So the requests grow with the bytes, or at most with blocks^1.5.
"""

import functools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from snugfit.execution.engine import Engine, Span, consecutive_groups, spans
from snugfit.numerics.grouping import positions_by_key
from snugfit_storage.store import RemoteStore, Store
from snugfit_storage.store.checksums import check_seal, read_exactly, sealed
from snugfit_storage.store.records import Record

RELAY_BYTES = 2**21  # that one task holds, unless inboxes are far larger
SMALL_PIECE, SMALL_IF_REMOTE = 2**13, 2**20  # takes longer to request than to copy
FEWEST_RELAYED = 16  # pieces for each block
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

    def inboxes(self, engine: Engine, sent: np.ndarray) -> list[Inbox]:
        """One for each receiver, from the senders × receivers counts."""
        sizes = sent * self.dtype.itemsize + SEAL_BYTES * (sent > 0)
        offsets = np.cumsum(sizes, axis=1) - sizes
        objects = np.repeat(np.arange(len(sent), dtype=np.int32)[:, None], self.receivers, axis=1)
        is_remote = isinstance(self.store, RemoteStore)
        relays = _plan_relays(
            sizes, objects, offsets, SMALL_IF_REMOTE if is_remote else SMALL_PIECE
        )
        if relays:
            name = f"relay-{self.store.parent_and_name()[1]}"
            engine.map(name, functools.partial(_relay, self.store), relays)
        return [
            Inbox(self.store, self.dtype, to, sent[:, to], objects[:, to], offsets[:, to])
            for to in range(self.receivers)
        ]


@dataclass(frozen=True)
class Inbox:
    store: Store
    dtype: np.dtype
    block: int
    counts: np.ndarray  # by sender, like the next two
    objects: np.ndarray  # a sender's own has its number, and the relays' count from -1 down
    offsets: np.ndarray

    def read(self, senders: Span | None = None) -> np.ndarray:
        """The pieces of a range of senders, or of all, joined in order."""
        first, last = senders or (0, len(self.counts))
        some = first + np.flatnonzero(self.counts[first:last])
        received = np.empty(self.counts[some].sum(), self.dtype)
        content = received.reshape(-1).view(np.uint8)
        ends = np.cumsum(self.counts[some]) * self.dtype.itemsize
        parts = [[piece, np.empty(SEAL_BYTES, np.uint8)] for piece in np.split(content, ends)[:-1]]
        objects = self.objects[some].tolist()
        _read_pieces(self.store, objects, self.offsets[some].tolist(), parts)
        for number, (piece, seal) in zip(objects, parts, strict=True):
            check_seal(self.store, str(number), piece, seal.data)
        return received

    def pieces(self, rows: int) -> Pieces:
        """Each sender that has sent anything, and its piece. About `rows` rows are read at once."""
        for senders in self.groups(rows):
            yield from (
                sent for sent in self.by_sender(senders, self.read(senders)) if len(sent[1])
            )

    def groups(self, rows: int) -> list[Span]:
        """Ranges of senders that together sent about `rows` rows."""
        return consecutive_groups(self.counts, rows)

    def by_sender(self, senders: Span, values: np.ndarray) -> Pieces:
        """Cut values that match `read(senders)` row for row into a piece for each sender."""
        ends = np.cumsum(self.counts[slice(*senders)])
        return zip(range(*senders), np.split(values, ends[:-1]), strict=True)


def relayed_bytes(blocks: int, is_remote: bool) -> int:
    """The most that an exchange stores twice."""
    small = SMALL_IF_REMOTE if is_remote else SMALL_PIECE
    return blocks**2 * small if blocks >= 2 * FEWEST_RELAYED else 0


def _read_pieces(
    store: Store, objects: list[int], offsets: list[int], parts: Sequence[Sequence[np.ndarray]]
) -> None:
    """Fill each piece's parts. Those that follow each other in an object take one request."""
    requests: list[tuple[int, int, list[memoryview]]] = []
    end = None
    for number, offset, targets in zip(objects, offsets, parts, strict=True):
        if (number, offset) != end:
            requests.append((number, offset, []))
        requests[-1][2].extend(target.data for target in targets)
        end = number, offset + sum(map(len, targets))
    for number, offset, views in requests:
        read_exactly(store, str(number), offset, *views)


class _Relay(NamedTuple):
    number: int
    first_sender: int
    offsets: np.ndarray  # senders × receivers, in the senders' objects
    sizes: np.ndarray  # 0 for a piece that is read where it is

    @property
    def new_offsets(self) -> np.ndarray:
        return np.cumsum(self.sizes.T).reshape(self.sizes.T.shape).T - self.sizes


def _plan_relays(
    sizes: np.ndarray, objects: np.ndarray, offsets: np.ndarray, small: int
) -> list[_Relay]:
    """Moves the relayed pieces in `objects` and `offsets` to where they are going to be."""
    limit = max(RELAY_BYTES, int(sizes.sum()) // (8 * sizes.shape[1]))
    small = min(small, limit // 8)
    sizes = np.where(sizes < small, sizes, 0).astype(np.int32)
    if np.count_nonzero(sizes) < FEWEST_RELAYED * sum(sizes.shape):
        return []
    # Square tiles take the fewest requests.
    side = min(math.isqrt(int(limit / sizes.mean())), len(sizes))
    while np.add.reduceat(sizes, np.arange(0, len(sizes), side), dtype=np.int64).max() > limit:
        side //= 2
    relays: list[_Relay] = []
    for first, last in spans(len(sizes), side):
        for low, high in consecutive_groups(sizes[first:last].sum(axis=0), limit):
            tile = slice(first, last), slice(low, high)
            if (moves := sizes[tile] > 0).any():
                relays.append(_Relay(-1 - len(relays), first, offsets[tile].copy(), sizes[tile]))
                objects[tile][moves] = relays[-1].number
                offsets[tile][moves] = relays[-1].new_offsets[moves]
    return relays


def _relay(store: Store, relay: _Relay) -> None:
    """The seals are copied with the pieces, and checked by the receivers."""
    content, moves = np.empty(relay.sizes.sum(), np.uint8), relay.sizes > 0
    places = zip(relay.new_offsets[moves].tolist(), relay.sizes[moves].tolist(), strict=True)
    parts = [[content[start : start + size]] for start, size in places]
    senders = relay.first_sender + np.nonzero(moves)[0]
    _read_pieces(store, senders.tolist(), relay.offsets[moves].tolist(), parts)
    store.write(str(relay.number), [content])
