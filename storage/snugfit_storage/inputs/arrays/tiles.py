"""Uncompressed chunks, read by byte range, and bringing any other array into that form."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from snugfit_storage.errors import DamagedError
from snugfit_storage.inputs.archive import Archive
from snugfit_storage.inputs.arrays.array import Array, Derived, Index, Sliced
from snugfit_storage.inputs.files import digest, reading, stamp
from snugfit_storage.inputs.source import PIECE
from snugfit_storage.inputs.text import decompressed
from snugfit_storage.store import Buffer, LocalStore, MemoryStore, Store
from snugfit_storage.store.checksums import as_bytes


@dataclass(eq=False)
class Tiles(Array):
    """A flat file is one such chunk."""

    name: str
    shape: Index
    dtype: np.dtype
    chunks: Index
    store: Store
    key: str  # formatted with a chunk's index
    offset: int = 0
    fortran: bool = False
    fill: Any = None  # what an absent chunk holds, where one may be absent

    def __post_init__(self) -> None:
        self.portable = not isinstance(self.store, MemoryStore)
        # In a zip file, the rows of a Fortran-ordered chunk are spread over its whole stream.
        self.packed = isinstance(self.store, Archive) and self.fortran and len(self.shape) > 1

    @classmethod
    def flat(
        cls, name: str, shape: Index, dtype: Any, file: Store, offset: int, fortran: bool
    ) -> Tiles:
        folder, key = file.parent_and_name()
        chunks, key = tuple(max(1, n) for n in shape), key.replace("{", "{{").replace("}", "}}")
        return cls(name, tuple(shape), np.dtype(dtype), chunks, folder, key, offset, fortran)

    def fingerprint(self) -> str:
        stored = self.store if "{}" in self.key else self.store / self.key.format()
        return digest(stamp(stored), self.shape, self.offset)

    @property
    def _direct(self) -> bool:
        return not self.fortran and self.chunks[1:] == self.shape[1:]

    def read_bytes(self, rows: int) -> int:
        rows, copies = max(rows, self.chunk_rows), 0 if self._direct else 1
        copies += 0 if isinstance(self.store, LocalStore) else 2
        tile = min(rows, self.chunks[0]) * self.chunk_bytes // self.chunks[0]
        return rows * self.row_bytes + copies * tile

    def unpacking_bytes(self) -> int:
        return 16 * PIECE  # zstd's window is 8 MiB up to level 19

    def read(self, start: int, stop: int) -> np.ndarray:
        rows = np.empty((stop - start, *self.shape[1:]), self.dtype)
        for index in self.grid(start, stop) if rows.size else ():
            band, *rest = self.box(index)
            low, high = max(start, band.start), min(stop, band.stop)
            target = rows[(slice(low - start, high - start), *rest)]
            with reading(self.name):
                try:
                    self._fill(target, self.key.format(*index), low - band.start)
                except FileNotFoundError:
                    if self.fill is None or not self.store.names():  # the whole array has gone
                        raise
                    target[...] = self.fill
        return rows

    def _fill(self, target: np.ndarray, key: str, first: int) -> None:
        size, count = self.dtype.itemsize, len(target)
        order: Any = "F" if self.fortran else "C"
        tile = target if self._direct else np.empty((count, *self.chunks[1:]), self.dtype, order)
        if self.fortran and count < self.chunks[0]:
            columns = as_bytes(tile.T).reshape(-1, count * size)
            self._read_ranges(key, first * size, self.chunks[0] * size, columns)
        else:
            content = as_bytes(tile.T if self.fortran else tile)
            self._read_ranges(key, first * (content.size // count), 0, content[None])
        if tile is not target:
            target[...] = tile[tuple(map(slice, target.shape))]

    def _read_ranges(self, key: str, first: int, stride: int, targets: np.ndarray) -> None:
        places = zip(itertools.count(self.offset + first, stride), targets, strict=False)
        if isinstance(self.store, LocalStore):  # opened once, for all its columns
            count = 0
            with Path(self.store.path, key).open("rb") as file:
                for offset, target in places:
                    file.seek(offset)
                    count += file.readinto(target)
        else:
            count = sum(self.store.read_into(key, offset, part.data) for offset, part in places)
        if count != targets.size:
            raise DamagedError(f"{self.name} is truncated. Copy or write it again.")


def unpacked(array: Array, scratch: Store) -> Array:
    """Decode each chunk once into `scratch`, where rows can then be read by byte range."""
    if isinstance(array, Derived):
        return Derived(unpacked(array.stored, scratch), array.convert)
    if not array.packed:
        return array
    streams = array if isinstance(array, Tiles) else getattr(array, "streams", None)
    if streams is not None:
        for key in itertools.starmap(streams.key.format, streams.grid(0, len(streams))):
            if streams.fill is None or (streams.store / key).is_object():
                scratch.write(key, _streamed(streams.store / key))
        scratch.write("begun", [])  # a store with no chunk at all would seem to have gone
        return replace(streams, store=scratch)
    if not isinstance(array, Sliced):
        return array
    key = ".".join(["{}"] * len(array.shape))
    for index in array.grid(0, len(array)):
        scratch.write(key.format(*index), _padded(array, index))
    return Tiles(array.name, array.shape, array.dtype, array.chunks, scratch, key)


def _streamed(file: Store) -> Iterator[Buffer]:
    with reading(file), file.open() as stored:
        stream = decompressed(stored)
        yield from iter(lambda: stream.read(PIECE), b"")


def _padded(array: Sliced, index: Index) -> Iterable[Buffer]:
    values, tile = array.get(array.box(index)), np.zeros(array.chunks, array.dtype)
    tile[tuple(map(slice, values.shape))] = values
    return [as_bytes(tile)]
