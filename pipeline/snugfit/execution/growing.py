"""Lengthening stored arrays. Their full chunks stay where they are, and only the rest is staged."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from snugfit.execution.engine import Engine, spans
from snugfit.execution.rows import CHUNK_BYTES, RowBlocks, chunk_spans
from snugfit_storage.inputs.source import Column
from snugfit_storage.run.publishing import SOME_FILES
from snugfit_storage.store import MemoryStore, Store
from snugfit_storage.store.rowarray import TEXT, RowArray, read_metadata, write_group

CHUNKS_IN_A_TASK = 8
STRING_BYTES = 64  # that Python needs beside a text's letters


@dataclass(frozen=True)
class Repeated:
    """A column of one value."""

    value: np.generic
    rows: int

    def __len__(self) -> int:
        return self.rows

    def read(self, start: int, stop: int) -> np.ndarray:
        return np.full(stop - start, self.value)


@dataclass(frozen=True)
class Stacked(RowArray):
    """A stored array with further rows after it, to be read as one."""

    old: RowArray = field(kw_only=True)
    new: Column = field(kw_only=True)

    def read(self, start: int, stop: int) -> np.ndarray:
        seam, stop = len(self.old), min(stop, len(self))
        if stop <= seam:
            return self.old.read(start, stop)
        later = self.new.read(max(0, start - seam), stop - seam)
        return later if start >= seam else np.concatenate([self.old.read(start, seam), later])

    def _pieces(self, index: int) -> Iterator[tuple[int, np.ndarray]]:
        first = index * self.chunk_rows
        yield first, self.read(first, first + self.chunk_rows)


@dataclass(frozen=True)
class Growth:
    """One array of a run, and what more rows make of it."""

    old: RowArray
    added: int
    text_bytes: int = 0  # the memory of one entry, if they are texts
    is_in_run: bool = True  # or else all of it is staged

    @classmethod
    def of(cls, old: RowArray, added: int, text_bytes: int = 0) -> Growth:
        if old.dtype != TEXT:
            return cls(old, added)
        first = (old.store / "c.0").stat()
        letters = (first.size if first else 0) // min(len(old), old.chunk_rows)
        return cls(old, added, max(text_bytes, STRING_BYTES + letters))

    @functools.cached_property
    def grown(self) -> RowArray:
        """A lone chunk is as long as its array happened to be, so it is cut anew.

        Other chunks keep their length, a power of two, which the blocks of later passes can follow.
        """
        old, rows = self.old, len(self.old) + self.added
        chunk_rows = old.chunk_rows
        if len(old) <= chunk_rows:
            width = old.shape[1] if old.ndim > 1 else None
            whole = RowBlocks(rows, rows)
            chunk_rows = whole.create(
                MemoryStore(), old.dtype, width, "", self.text_bytes
            ).chunk_rows
        return RowArray(old.store, (rows, *old.shape[1:]), old.dtype, chunk_rows)

    @property
    def chunks(self) -> range:
        """Those that are written."""
        length = self.grown.chunk_rows
        kept = len(self.old) // length if self.is_in_run and length == self.old.chunk_rows else 0
        return range(kept, -(-len(self.grown) // length))

    @property
    def row_bytes(self) -> int:
        return self.text_bytes or self.old.dtype.itemsize * int(np.prod(self.old.shape[1:]))

    @property
    def disk(self) -> int:
        return len(self.chunks) * self.grown.chunk_rows * self.row_bytes

    @property
    def memory(self) -> int:
        """Of a task: the parts of a chunk, the chunk, and its padded or encoded copy."""
        return 4 * self.grown.chunk_rows * self.row_bytes + CHUNK_BYTES

    def member(self, name: str) -> str:
        """What is replaced in the run."""
        return name + SOME_FILES if self.chunks.start else name

    def with_rows(self, new: Column) -> Stacked:
        return Stacked(**vars(self.grown), old=self.old, new=new)


def stage_growth(
    engine: Engine, growths: Mapping[str, Growth], new: Mapping[str, Column], staged: Store
) -> None:
    """Write the chunks that change, with the arrays' new metadata."""
    items = []
    for name, growth in growths.items():
        target, chunks = replace(growth.grown, store=staged / name), growth.chunks
        if parent := name.rpartition("/")[0]:
            write_group(staged / parent)
        target.describe(read_metadata(growth.old.store).get("dimension_names"))
        for first, last in spans(len(chunks), CHUNKS_IN_A_TASK):
            span = [(chunks.start + at) * target.chunk_rows for at in (first, last)]
            items.append((growth.with_rows(new[name]), target, span))
    # No receipt is trusted, since these chunks replace rows that nothing could compute again.
    replace(engine, resumed=False).map("grow", _copy, items)
    staged.sync()


def _copy(item: tuple[Stacked, RowArray, Sequence[int]]) -> None:
    source, target, (first, last) = item
    for start, stop in chunk_spans((first, min(last, len(target))), target):
        target.write(start, source.read(start, stop))
