"""Refusing new ids that a run has already, or that repeat. Ids are compared by their hashes."""

import functools
import hashlib

import numpy as np

from snugfit.execution.engine import Engine, Span, spans
from snugfit.execution.rows import CHUNK_BYTES
from snugfit_storage.errors import SnugfitError
from snugfit_storage.inputs.columns import column_blocks, take
from snugfit_storage.inputs.schema import listed
from snugfit_storage.inputs.source import Column
from snugfit_storage.labels.classes import canonical
from snugfit_storage.store import Store
from snugfit_storage.store.records import Record
from snugfit_storage.store.rowarray import RowArray

HASH_CHUNK = 2**15
SIEVE = 2**22  # flags, by the low bits of a hash
NO_ID = 0  # the hash of an empty cell, which is not an id and may repeat
NAMED = 5


def hashes_disk(rows: int) -> int:
    return 8 * (rows + HASH_CHUNK)


def comparing_bytes(held_ids: int) -> int:
    """Of a task that hashes ids, or that holds so many new ones against the old."""
    return 48 * held_ids + SIEVE + 8 * CHUNK_BYTES


def id_hashes(texts: np.ndarray) -> np.ndarray:
    """Of the spelling by which labels are joined. Stored runs rely on these."""
    spelled = (canonical(text).encode(errors="surrogatepass") for text in texts)
    digests = (
        hashlib.blake2s(text, digest_size=8).digest() if text else bytes(8) for text in spelled
    )
    return np.frombuffer(b"".join(digests), "<u8")


def hash_ids(engine: Engine, name: str, ids: Column, place: Store) -> RowArray:
    hashes = RowArray.create(place, [len(ids)], np.uint64, min(len(ids), HASH_CHUNK), ["row"])
    engine.map(name, functools.partial(_hash_chunk, ids, hashes), spans(len(ids), HASH_CHUNK))
    return hashes


class _Part:
    """A range of a column, as a column."""

    def __init__(self, column: Column, span: Span) -> None:
        self.column, (self.start, self.stop) = column, span

    def __len__(self) -> int:
        return self.stop - self.start

    def read(self, start: int, stop: int) -> np.ndarray:
        return self.column.read(self.start + start, self.start + stop)


def _hash_chunk(ids: Column, hashes: RowArray, span: Span) -> None:
    found = [id_hashes(texts) for _, texts in column_blocks(_Part(ids, span))]
    hashes.write(span[0], np.concatenate(found))


def refuse_shared_ids(
    engine: Engine, old: RowArray, new: RowArray, ids: Column, held_ids: int, name: str
) -> None:
    """`old` and `new` are hashes, the second of `ids`. A task holds about `held_ids` of those."""
    parts = -(-len(new) // held_ids)
    task = functools.partial(_compare, old, new, parts)
    found = engine.map("compare", task, range(parts)).joined()

    def named(rows: np.ndarray) -> str:
        return listed(f"'{text[:58]}'" for text in take(ids, np.sort(rows)[:NAMED]))

    if len(found["repeated"]):
        raise SnugfitError(
            f"Several rows of {name} share an id: {named(found['repeated'])}. "
            "Give each row its own."
        )
    if count := int(found["count"].sum()):
        raise SnugfitError(
            f"The run already has {count:,} of the {len(new):,} ids in {name}: "
            f"{named(found['known'])}{', …' * (count > NAMED)}. Append only the new rows, or give "
            "these other ids."
        )


def _compare(old: RowArray, new: RowArray, parts: int, part: int) -> Record:
    """One part of all hashes: the first new rows that repeat, and the first that are known."""
    hashes, rows = _own_hashes(new, parts, part)
    repeats = np.flatnonzero(hashes[1:] == hashes[:-1])
    repeated = rows[repeats[np.unique(hashes[repeats], return_index=True)[1]]]
    is_known, sieve = np.zeros(len(hashes), bool), np.zeros(SIEVE, bool)
    sieve[hashes % SIEVE] = True
    for piece in old.pieces() if len(hashes) and not len(repeated) else ():
        likely = piece[sieve[piece % SIEVE]]
        places = np.searchsorted(hashes, likely) % len(hashes)
        is_known[places[hashes[places] == likely]] = True
    return {
        "repeated": np.sort(repeated)[:NAMED],
        "known": np.sort(rows[is_known])[:NAMED],
        "count": np.array([is_known.sum()]),
    }


def _own_hashes(new: RowArray, parts: int, part: int) -> tuple[np.ndarray, np.ndarray]:
    """In ascending order, with their rows."""
    hashes, rows, start = [], [], 0
    for piece in new.pieces():
        own = np.flatnonzero((piece != NO_ID) & (piece // SIEVE % parts == part))
        hashes.append(piece[own])
        rows.append(start + own)
        start += len(piece)
        if len(np.unique(hashes[-1])) < len(own):
            break  # copies of one id could fill the memory, and a repeat is all that is sought
    order = np.argsort(joined := np.concatenate(hashes), kind="stable")
    return joined[order], np.concatenate(rows)[order]
