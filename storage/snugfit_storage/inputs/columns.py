"""Ids and labels: one entry per row, as text, a few at a time."""

import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

from snugfit_storage.inputs.source import PIECE, Column

BLOCK_ROWS = 1 << 15


def cell_text(value: Any) -> str:
    """One spelling for a value, whatever type a format gave it. What is missing is empty."""
    if isinstance(value, str):
        return str(value)
    if isinstance(value, bytes):
        text = value.decode(errors="replace")
        return value.hex() if "\ufffd" in text or "\0" in text else text
    if isinstance(value, float | np.floating):
        return "" if np.isnan(value) else str(int(value) if float(value).is_integer() else value)
    if hasattr(value, "shape") and hasattr(value, "tolist") and not isinstance(value, np.generic):
        return cell_text(value.tolist())  # an array or a tensor
    return "" if value is None or type(value).__name__ in ("NAType", "NaTType") else str(value)


def as_text(values: np.ndarray) -> np.ndarray:
    text = np.empty(len(values), object)
    text[:] = list(map(cell_text, values if values.dtype.kind in "Mmf" else values.tolist()))
    return text


def text_bytes(values: np.ndarray) -> int:
    """The memory of one of these as a Python string in an array, judged by the longer ones."""
    sizes = sorted(map(sys.getsizeof, as_text(values[:: 1 + len(values) // 1000])))
    return 16 + (sizes[len(sizes) * 9 // 10] if sizes else 0)


def column_blocks(column: Column) -> Iterator[tuple[int, np.ndarray]]:
    """Blocks of a few megabytes, however long the entries are."""
    start, step = 0, 256
    while start < len(column):
        # Whole chunks are read, since less of one takes the same memory and time.
        stop = start + max(1, step // _chunk_rows(column)) * _chunk_rows(column)
        band = np.asarray(column.read(start, min(len(column), stop)))
        step = min(BLOCK_ROWS, 1 + 4 * PIECE // text_bytes(band[:256]))
        for first in range(0, len(band), step):
            yield start + first, band[first : first + step]
        start += len(band)


def _chunk_rows(column: Column) -> int:
    """A run's own arrays, which have `take`, read long texts in pieces smaller than a chunk."""
    return 1 if hasattr(column, "take") else getattr(column, "chunk_rows", 1)


def take(column: Column, rows: np.ndarray) -> np.ndarray:
    """The entries at those rows, reading only the blocks that hold them."""
    if hasattr(column, "take"):
        return column.take(rows)
    taken, step = np.empty(len(rows), object), max(2048, _chunk_rows(column))
    order = np.argsort(rows, kind="stable")
    blocks, firsts = np.unique(rows[order] // step, return_index=True)
    for start, inside in zip((blocks * step).tolist(), np.split(order, firsts[1:]), strict=False):
        taken[inside] = column.read(start, min(start + step, len(column)))[rows[inside] - start]
    return taken
