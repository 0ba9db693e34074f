"""Zarr 3 arrays chunked by rows alone, with a checksum on each chunk.

Chunks are read and written here directly. Through Zarr a missing chunk would read as zeros, and
each call would cost a copy and a round trip to its event loop.
"""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from snugfit_storage.errors import DamagedError, SnugfitError
from snugfit_storage.store import Store
from snugfit_storage.store.checksums import (
    damaged,
    open_sealed,
    read_sealed,
    read_whole_sealed,
    sealed,
)

METADATA = "zarr.json"
TEXT = np.dtype(object)
TEXT_PIECE = 2**21  # a longer chunk of text is decoded in pieces of about this many bytes


def write_metadata(store: Store, node_type: str, **fields: Any) -> None:
    document = {"zarr_format": 3, "node_type": node_type, **fields}
    store.write(METADATA, [json.dumps(document, indent=1, allow_nan=False).encode()])


def write_group(store: Store, attributes: dict[str, Any] | None = None) -> None:
    write_metadata(store, "group", attributes=attributes or {})


def read_metadata(store: Store) -> dict[str, Any]:
    try:
        content = store.read(METADATA)
    except FileNotFoundError, NotADirectoryError:
        raise damaged(store, METADATA, "is missing") from None
    with trusting_metadata(store):
        metadata = json.loads(content)
        if metadata["node_type"] not in ("array", "group"):
            raise ValueError
        return metadata | {"attributes": {**metadata.get("attributes", {})}}


@contextmanager
def trusting_metadata(store: Store) -> Iterator[None]:
    """Metadata has no checksum. If it lacks a field, or one makes no sense, it is damaged."""
    try:
        yield
    except SnugfitError:
        raise
    except LookupError, TypeError, ValueError:
        raise damaged(store, METADATA, "is corrupt") from None


@dataclass(frozen=True)
class RowArray:
    """A lazy array. Indexing reads only the chunks that hold the rows asked for."""

    store: Store
    shape: tuple[int, ...]
    dtype: np.dtype
    chunk_rows: int
    # Called after each read, to fail if the array has been replaced since it was opened.
    confirm: Callable[[], None] | None = field(default=None, compare=False)

    @classmethod
    def create(
        cls,
        store: Store,
        shape: Sequence[int],
        dtype: DTypeLike,
        chunk_rows: int,
        dimensions: Sequence[str] | None = None,
    ) -> RowArray:
        array = cls(store, tuple(map(int, shape)), np.dtype(dtype), max(1, int(chunk_rows)))
        array.describe(dimensions)
        return array

    @classmethod
    def open(cls, store: Store, confirm: Callable[[], None] | None = None) -> RowArray:
        with confirmed(confirm):
            metadata = read_metadata(store)
        with trusting_metadata(store):
            kind, shape = metadata["data_type"], tuple(map(int, metadata["shape"]))
            chunk_rows = int(metadata["chunk_grid"]["configuration"]["chunk_shape"][0])
            if chunk_rows < 1 or min(shape) < 0:
                raise ValueError
            dtype = TEXT if kind == "string" else np.dtype(str(kind))
        return cls(store, shape, dtype, chunk_rows, confirm)

    def describe(self, dimensions: Sequence[str] | None = None) -> None:
        """Write the metadata. It may follow the chunks, where the row count comes last."""
        text = self.dtype == TEXT
        serialiser = (
            {"name": "vlen-utf8", "configuration": {}}
            if text
            else {"name": "bytes", "configuration": {"endian": "little"}}
        )
        write_metadata(
            self.store,
            "array",
            shape=self.shape,
            data_type="string" if text else self.dtype.name,
            chunk_grid={"name": "regular", "configuration": {"chunk_shape": self.chunks}},
            chunk_key_encoding={"name": "default", "configuration": {"separator": "."}},
            fill_value="" if text else self.dtype.type(0).item(),
            codecs=[serialiser, {"name": "crc32c"}],
            attributes={},
            **({"dimension_names": list(dimensions)} if dimensions else {}),
        )

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def chunks(self) -> tuple[int, ...]:
        return (self.chunk_rows, *self.shape[1:])

    def __len__(self) -> int:
        return self.shape[0]

    def __repr__(self) -> str:
        return f"<lazy {self.dtype} array {self.shape} at {self.store}>"

    def write(self, start: int, rows: np.ndarray) -> None:
        """Write from the start of a chunk. A last chunk that the rows do not fill is padded."""
        if start % self.chunk_rows:
            raise ValueError(f"row {start} is inside a chunk of {self.chunk_rows} rows")
        for offset in range(0, len(rows), self.chunk_rows):
            chunk = np.asarray(rows[offset : offset + self.chunk_rows], self.dtype)
            if missing := self.chunk_rows - len(chunk):
                fill = "" if self.dtype == TEXT else 0
                chunk = np.concatenate(
                    [chunk, np.full((missing, *self.shape[1:]), fill, self.dtype)]
                )
            if self.dtype == TEXT:
                chunk = np.frombuffer(_text_codec().encode(chunk), np.uint8)
            self.store.write(self._key((start + offset) // self.chunk_rows), sealed(chunk))

    def read(self, start: int, stop: int) -> np.ndarray:
        stop = min(stop, len(self))
        rows = np.empty((max(0, stop - start), *self.shape[1:]), self.dtype)
        with confirmed(self.confirm):
            for index in range(start // self.chunk_rows, -(-stop // self.chunk_rows)):
                first, last = index * self.chunk_rows, (index + 1) * self.chunk_rows
                if start <= first and last <= stop and self.dtype != TEXT:
                    read_sealed(self.store, self._key(index), rows[first - start : last - start])
                    continue
                for first, piece in self._pieces(index):
                    low, high = max(start, first), min(stop, first + len(piece))
                    if low < high:
                        rows[low - start : high - start] = piece[low - first : high - first]
                    if high == stop:
                        break
        return rows

    def take(self, rows: np.ndarray) -> np.ndarray:
        """The given rows, in the given order, holding one chunk at a time."""
        taken = np.empty((len(rows), *self.shape[1:]), self.dtype)
        order = np.argsort(rows, kind="stable")
        ordered = rows[order]
        with confirmed(self.confirm):
            for index in np.unique(ordered // self.chunk_rows):
                for first, piece in self._pieces(int(index)):
                    inside = slice(*np.searchsorted(ordered, [first, first + len(piece)]))
                    taken[order[inside]] = piece[ordered[inside] - first]
        return taken

    def pieces(self) -> Iterator[np.ndarray]:
        """All rows in order: a chunk at a time, or less of one that holds long texts."""
        with confirmed(self.confirm):
            for index in range(-(-len(self) // self.chunk_rows)):
                for first, piece in self._pieces(index):
                    if self.confirm:
                        self.confirm()
                    if first < len(self):
                        yield piece[: len(self) - first]

    def chunk(self, index: int) -> np.ndarray:
        with confirmed(self.confirm):
            pieces = [piece for _, piece in self._pieces(index)]
        return pieces[0] if len(pieces) == 1 else np.concatenate(pieces)

    def _pieces(self, index: int) -> Iterator[tuple[int, np.ndarray]]:
        """The first row and the values of each piece of a chunk."""
        key, first = self._key(index), index * self.chunk_rows
        if self.dtype != TEXT:
            yield first, read_sealed(self.store, key, np.empty(self.chunks, self.dtype))
            return
        for piece in _text_pieces(self.store, key):
            yield first, piece
            first += len(piece)
        if first != (index + 1) * self.chunk_rows:
            raise damaged(self.store, METADATA, "is corrupt")

    def __getitem__(self, selection: Any) -> Any:
        rows, *rest = selection if isinstance(selection, tuple) else (selection,)
        if rows is Ellipsis:
            return self.read(0, len(self))[selection]
        if isinstance(rows, slice):
            start, stop, step = rows.indices(len(self))
            found = self.read(start, stop) if step == 1 else self.take(np.arange(start, stop, step))
            return found[(slice(None), *rest)]
        wanted = np.asarray(rows)
        if wanted.dtype == bool and wanted.shape == self.shape[:1]:
            wanted = np.flatnonzero(wanted)
        if wanted.size and not (
            wanted.dtype.kind in "iu" and -len(self) <= wanted.min() and wanted.max() < len(self)
        ):
            raise IndexError(f"rows must be integers below {len(self)}, or a mask of that length")
        found = self.take(wanted.ravel().astype(np.int64) % len(self))
        return found[(np.arange(wanted.size).reshape(wanted.shape), *rest)]

    def __iter__(self) -> Iterator[Any]:
        for piece in self.pieces():
            yield from piece

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self.read(0, len(self)), dtype)

    def _key(self, index: int) -> str:
        return f"c.{index}" + ".0" * (self.ndim - 1)


@contextmanager
def confirmed(confirm: Callable[[], None] | None) -> Iterator[None]:
    """Call `confirm` after reading, also where that met damage, which a replacement looks like."""
    try:
        yield
    except DamagedError:
        if confirm:
            confirm()
        raise
    if confirm:
        confirm()


def _text_pieces(store: Store, key: str) -> Iterator[np.ndarray]:
    stat = (store / key).stat()
    if stat is None or stat.size <= TEXT_PIECE:
        yield _text_codec().decode(read_whole_sealed(store, key))
        return
    with open_sealed(store, key, stat.size) as file:
        texts, held = [], 0
        for left in reversed(range(int.from_bytes(file.read(4), "little"))):
            size = int.from_bytes(file.read(4), "little")
            texts.append(file.read(min(size, stat.size)).decode(errors="replace"))
            if (held := held + 4 + size) >= TEXT_PIECE or not left:
                yield np.array(texts, TEXT)
                texts, held = [], 0


def _text_codec() -> Any:
    from numcodecs import VLenUTF8

    return VLenUTF8()
