"""Arrays of any rank that are read by ranges of their first axis, in bounded memory."""

import itertools
import math
import mmap
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import google_crc32c
import numpy as np

from snugfit_storage.errors import SnugfitError
from snugfit_storage.inputs.files import digest, reading, running_digest
from snugfit_storage.inputs.source import PIECE
from snugfit_storage.store.checksums import as_bytes

TEXT_BYTES = 120  # a short Python string and the pointer to it
DECODE_COPIES = 3  # a chunk as stored, as decoded, and once more through a filter
Index = tuple[int, ...]


class Array(ABC):
    name: str
    shape: Index
    dtype: np.dtype
    chunks: Index  # how it is stored
    packed: bool = False  # a read decodes whole chunks
    portable: bool = True

    @abstractmethod
    def read(self, start: int, stop: int) -> np.ndarray: ...

    def __len__(self) -> int:
        return self.shape[0]

    @property
    def item_bytes(self) -> int:
        return TEXT_BYTES if self.dtype.kind in "OT" else self.dtype.itemsize

    @property
    def row_bytes(self) -> int:
        return math.prod(self.shape[1:]) * self.item_bytes

    @property
    def chunk_rows(self) -> int:
        return max(1, min(self.chunks[0], len(self))) if self.packed else 1

    @property
    def chunk_bytes(self) -> int:
        return math.prod(self.chunks) * self.item_bytes

    def read_bytes(self, rows: int) -> int:
        # A whole band of chunks is charged, since reading less at a time decodes it repeatedly.
        result = max(rows, self.chunk_rows) * self.row_bytes
        return result + (DECODE_COPIES * self.chunk_bytes if self.packed else 0)

    def unpacking_bytes(self) -> int:
        """The memory that `tiles.unpacked` takes."""
        return self.read_bytes(1)

    def absent_chunks(self) -> list[str]:
        """Notes on chunks that were never written. Where rows are lost, it refuses."""
        return []

    def fingerprint(self) -> str:
        is_text = self.dtype.kind in "OT"
        sums = (b.tolist() if is_text else google_crc32c.value(as_bytes(b)) for b in self.blocks())
        return digest(self.shape, self.dtype, running_digest(sums))

    def blocks(self) -> Iterator[np.ndarray]:
        step = max(1, PIECE // max(1, self.row_bytes * self.chunk_rows)) * self.chunk_rows
        for start in range(0, len(self), step):
            yield self.read(start, min(start + step, len(self)))

    def grid(self, start: int, stop: int) -> Iterator[Index]:
        """The chunks that hold those rows."""
        counts = [-(-size // chunk) for size, chunk in zip(self.shape, self.chunks, strict=True)]
        bands = range(start // self.chunks[0], -(-stop // self.chunks[0]))
        return itertools.product(bands, *map(range, counts[1:]))

    def box(self, index: Index) -> tuple[slice, ...]:
        return tuple(
            slice(i * chunk, min(size, (i + 1) * chunk))
            for i, chunk, size in zip(index, self.chunks, self.shape, strict=True)
        )


class Sliced(Array):
    """Any object that NumPy-style slices read: an array in memory, or a library's lazy one."""

    portable = False
    chunk_overhead = 8_000  # the library's own records of each chunk that a read touches

    def __init__(
        self, name: str, array: Any, chunks: Index | None = None, transposed: bool = False
    ) -> None:
        self.name, self.array, self.transposed = name, array, transposed
        self.dtype, self.packed = np.dtype(array.dtype), chunks is not None
        axes = slice(None, None, -1 if transposed else 1)
        self.shape = tuple(array.shape)[axes]
        self.chunks = tuple(chunks)[axes] if chunks else tuple(max(1, n) for n in self.shape)

    def get(self, box: tuple[slice, ...]) -> np.ndarray:
        with reading(self.name):
            return (
                np.asarray(self.array[box[::-1]]).T
                if self.transposed
                else np.asarray(self.array[box])
            )

    def read_bytes(self, rows: int) -> int:
        return super().read_bytes(rows) + (self.chunk_bytes + 9 * PIECE if self.packed else 0)

    def unpacking_bytes(self) -> int:
        return (DECODE_COPIES + 1) * self.chunk_bytes

    def read(self, start: int, stop: int) -> np.ndarray:
        whole = tuple(map(slice, self.shape[1:]))
        if not self.packed:
            return self.get((slice(start, stop), *whole))
        # Libraries decode many chunks of a selection at once, so each is given only a few.
        at_once = max(1, 2 * PIECE // (self.chunk_bytes + self.chunk_overhead))
        bands = at_once // max(1, sum(1 for _ in self.grid(0, 1)))
        step = max(1, bands) * self.chunks[0]
        if bands and start // step == (stop - 1) // step:
            return self.get((slice(start, stop), *whole))
        rows = np.empty((stop - start, *self.shape[1:]), self.dtype)
        parts = [whole] if bands else [self.box(index)[1:] for index in self.grid(0, 1)]
        for first, part in itertools.product(range(start - start % step, stop, step), parts):
            low, high = max(start, first), min(stop, first + step)
            rows[(slice(low - start, high - start), *part)] = self.get((slice(low, high), *part))
        return rows


class Reopened(Sliced):
    """A library's handle does not pickle, so each process opens the array again."""

    portable = True

    def __init__(self, name: str, reopen: Callable[[], Any], transposed: bool = False) -> None:
        self.reopen, array = reopen, reopen()
        super().__init__(name, array, array.chunks, transposed)

    def get(self, box: tuple[slice, ...]) -> np.ndarray:
        if self.array is None:
            with reading(self.name):
                self.array = self.reopen()
        return super().get(box)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"array": None}


class Mapped(Sliced):
    """A view of a memory map. Pages that were read count as resident until they are released."""

    def __init__(self, name: str, array: np.ndarray, mapping: mmap.mmap) -> None:
        super().__init__(name, array)
        self.mapping = mapping

    def read_bytes(self, rows: int) -> int:
        return rows * self.row_bytes + 8 * PIECE

    def read(self, start: int, stop: int) -> np.ndarray:
        rows = np.empty((stop - start, *self.shape[1:]), self.dtype)
        view, target = self.array[start:stop], rows
        if abs(view.strides[-1]) > abs(view.strides[0]):
            view, target = view.T, rows.T
        step = max(1, PIECE // max(1, abs(view.strides[0])))
        for first in range(0, len(view), step):
            target[first : first + step] = view[first : first + step]
            release_pages(self.mapping)
        return rows


def release_pages(mapping: mmap.mmap) -> None:
    if hasattr(mmap, "MADV_DONTNEED"):
        mapping.madvise(mmap.MADV_DONTNEED)


def in_memory(name: str, array: np.ndarray) -> Array:
    if array.dtype.name == "bfloat16":
        return Derived(in_memory(name, array.view(np.uint16)), from_bfloat16)
    root: Any = array
    while isinstance(root.base, np.ndarray):
        root = root.base
    # Releasing the pages of a copy-on-write map would undo the caller's changes.
    if isinstance(root, np.memmap) and isinstance(root.base, mmap.mmap) and root.mode != "c":
        return Mapped(name, array, root.base)
    return Sliced(name, array)


def from_bfloat16(bits: np.ndarray) -> np.ndarray:
    """A bfloat16 is the upper half of a float32."""
    return np.left_shift(bits, 16, dtype=np.uint32).view(np.float32)


class Derived(Array):
    """Another array's rows, each put through a function, such as the choice of one field."""

    def __init__(self, stored: Array, convert: Callable[[Any], np.ndarray]) -> None:
        self.stored, self.convert, self.name = stored, convert, stored.name
        none = convert(np.empty((0, *stored.shape[1:]), stored.dtype))
        self.shape, self.dtype = (len(stored), *none.shape[1:]), none.dtype
        self.chunks = (stored.chunks[0], *none.shape[1:])
        self.packed, self.portable = stored.packed, stored.portable

    def fingerprint(self) -> str:
        return digest(self.stored.fingerprint(), self.name, self.dtype)

    def absent_chunks(self) -> list[str]:
        return self.stored.absent_chunks()

    def read_bytes(self, rows: int) -> int:
        return self.stored.read_bytes(rows) + 2 * max(rows, self.chunk_rows) * self.row_bytes

    def read(self, start: int, stop: int) -> np.ndarray:
        return self.convert(self.stored.read(start, stop))


class Joined(Array):
    """Arrays one below the other, or with `as_columns` side by side."""

    def __init__(self, name: str, parts: Sequence[Array], as_columns: bool = False) -> None:
        self.name, self.parts, self.as_columns, first = name, parts, as_columns, parts[0]
        if odd := [part for part in parts if part.shape[1:] != first.shape[1:] or not part.shape]:
            raise SnugfitError(
                f"{odd[0].name} has shape {odd[0].shape}, and {first.name} has {first.shape}. "
                "Name only the parts of one matrix, as in FOLDER/part*.npy."
            )
        self.starts = np.cumsum([0, *map(len, parts)]).tolist()
        self.shape = (len(first), len(parts)) if as_columns else (self.starts[-1], *first.shape[1:])
        self.dtype, self.chunks = np.result_type(*{part.dtype for part in parts}), self.shape
        self.portable = all(part.portable for part in parts)

    def fingerprint(self) -> str:
        return running_digest(part.fingerprint() for part in self.parts)

    def read_bytes(self, rows: int) -> int:
        return rows * self.row_bytes + max(part.read_bytes(rows) for part in self.parts)

    def read(self, start: int, stop: int) -> np.ndarray:
        if self.as_columns:
            return np.stack([part.read(start, stop) for part in self.parts], 1, dtype=self.dtype)
        rows = np.empty((stop - start, *self.shape[1:]), self.dtype)
        for part, first in zip(self.parts, self.starts, strict=False):
            if (low := max(start, first)) < (high := min(stop, first + len(part))):
                rows[low - start : high - start] = part.read(low - first, high - first)
        return rows
