"""pandas and Dask data frames as tables."""

import uuid
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from snugfit_storage.inputs.arrays.dask_arrays import CHUNK_COPIES, computed
from snugfit_storage.inputs.columns import cell_text
from snugfit_storage.inputs.source import PIECE
from snugfit_storage.inputs.tables.table import TEXT, Block, Cells, Table, Texts, unique_names

NUMBER_BYTES = 32
TEXT_CELL_BYTES = 250


def is_plain_range(index: Any) -> bool:
    if index.dtype.kind not in "iu" or index.name is not None:
        return False
    ends = not len(index) or (index[0], index[-1]) == (0, len(index) - 1)
    return ends and index.is_monotonic_increasing and index.is_unique


def _number_type(dtype: Any) -> np.dtype | None:
    plain = getattr(dtype, "numpy_dtype", getattr(dtype, "subtype", dtype))
    return plain if isinstance(plain, np.dtype) and plain.kind in "biuf" else None


def series_cells(series: Any, form: str | None) -> Cells:
    if form != TEXT and (dtype := _number_type(series.dtype)):
        if series.hasnans:
            return series.to_numpy(np.result_type(dtype, np.float32), na_value=np.nan)
        return series.to_numpy(dtype)
    values = series.to_numpy(object)
    if form != TEXT and isinstance(values[0], np.ndarray | list | tuple):
        shapes = {np.shape(value) for value in values}
        if len(shapes) == 1 and (lists := np.stack(values)).dtype.kind in "biuf" and lists.size:
            return lists.reshape(len(values), -1)
    return Texts.of(map(cell_text, values))


class Frame(Table):
    name = "the data frame"

    def __init__(self, frame: Any) -> None:
        self.frame, self.rows = frame, len(frame)
        self._describe(frame, keep_index=not is_plain_range(frame.index))

    def _describe(self, frame: Any, keep_index: bool) -> None:
        index = [frame.index.name or "index"] if keep_index else []
        self.names = unique_names(self.name, [*frame.columns, *index])
        self.index = self.names[-1] if keep_index else None
        self.positions = {name: position for position, name in enumerate(self.names)}
        types = zip(self.names, map(_number_type, frame.dtypes), strict=False)
        self.stored = {name: dtype for name, dtype in types if dtype is not None}
        has_text = len(frame) and len(self.stored) < len(self.names)
        first = [*frame.iloc[0], frame.index[0]] if has_text else ()
        sizes = (
            len(cell) // 4 if isinstance(cell, str) else np.prod(np.shape(cell), dtype=int)
            for cell in first
        )
        self.cell_bytes = dict.fromkeys(self.names, TEXT_CELL_BYTES)
        for name, size in zip(self.names, sizes, strict=False):
            self.cell_bytes[name] += NUMBER_BYTES * size

    def _partitions(self) -> Iterator[Any]:
        yield self.frame

    def reading_memory(self, names: Sequence[str]) -> int:
        return 12 * PIECE + sum(self.cell_bytes[name] + 2000 for name in names)

    def blocks(self, wanted: Mapping[str, str | None], memory: int) -> Iterator[Block]:
        row_bytes = sum(
            NUMBER_BYTES if name in self.stored and form != TEXT else self.cell_bytes[name]
            for name, form in wanted.items()
        )
        step, first = 1 + min(8 * PIECE + memory, 256 * PIECE) // row_bytes, 0
        for frame in self._partitions():
            columns = [
                frame.index if name == self.index else frame.iloc[:, self.positions[name]]
                for name in wanted
            ]
            for start in range(0, len(frame), step):
                parts = (getattr(c, "iloc", c)[start : start + step] for c in columns)
                cells = list(map(series_cells, parts, wanted.values(), strict=True))
                yield self.block(cells, first + start)
            first += len(frame)


class DaskFrame(Frame):
    def __init__(self, frame: Any) -> None:
        self.frame, self.token = frame, uuid.uuid4().hex
        self.rows = self.partition_bytes = 0
        head, counted, restarted = frame._meta, True, True
        for part in self._partitions():
            if not self.rows:
                head = part.iloc[:1].copy()
            numbers = part.index.dtype.kind in "iu" and part.index.name is None
            counted = counted and numbers and is_plain_range(part.index - self.rows)
            restarted = restarted and is_plain_range(part.index)  # as read_csv numbers them
            self.rows += len(part)
            self.partition_bytes = max(self.partition_bytes, part.memory_usage(deep=True).sum())
        self._describe(head, keep_index=not (counted or restarted))

    def _partitions(self) -> Iterator[Any]:
        return map(computed, self.frame.partitions)

    def fingerprint(self) -> str:
        return self.token  # its graph may read files that have changed since

    def reading_memory(self, names: Sequence[str]) -> int:
        return super().reading_memory(names) + CHUNK_COPIES * int(self.partition_bytes)
