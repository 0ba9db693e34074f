"""Results in each file format, a batch at a time."""

from collections.abc import Iterable
from itertools import chain
from typing import IO, Any

import numpy as np

from snugfit_storage.errors import SnugfitError, import_extra
from snugfit_storage.export.columns import MARKS, Batch, Results
from snugfit_storage.inputs.columns import cell_text
from snugfit_storage.safe_text import csv_cell

TRUTHS = ("false", "true")
EXTRA_GROUP = "data"


def write_csv(file: IO[bytes], results: Results, step: int) -> None:
    names = [*(csv_cell(str(name)) for name in results.classes), ""]
    file.write((",".join(map(csv_cell, results.columns)) + "\n").encode())
    for keys, codes, confidence, probability, others in results.batches(step):
        line = "%s,%s" + ",%.7g" * (1 + probability.shape[1]) + ",%s" * len(others) + "\n"
        numbers = np.column_stack([confidence, probability]).tolist()
        cells = (_csv_cells(name, values) for name, values in others.items())
        rows = zip(keys.tolist(), codes.tolist(), numbers, *cells, strict=True)
        file.writelines(
            (line % (csv_cell(str(key)), names[code], *row, *rest)).encode()
            for key, code, row, *rest in rows
        )


def _csv_cells(name: str, values: np.ndarray) -> Iterable[str]:
    if values.dtype == bool:
        return (TRUTHS[value] for value in values.tolist())
    if name == "novelty":
        return (f"{value:.7g}" for value in values.tolist())
    return (csv_cell(cell_text(value)) for value in values)


def _plain(values: np.ndarray) -> np.ndarray:
    """Numbers as they are, and anything else as text."""
    if values.dtype.kind in "biuf":
        return values
    return np.array([cell_text(value) for value in values], object)


def write_parquet(file: IO[bytes], results: Results, step: int) -> None:
    arrow = import_extra("pyarrow", "tables", "Writing Parquet")
    parquet = import_extra("pyarrow.parquet", "tables", "Writing Parquet")

    # Built from buffers, because arrow.array would import pandas.
    def array(values: np.ndarray, present: np.ndarray | None = None) -> Any:
        bits = None if present is None else np.packbits(present, bitorder="little")
        if values.dtype == object:
            texts = [text.encode() for text in values]
            offsets = np.cumsum([0, *map(len, texts)], dtype=np.int32)
            kind, parts = arrow.string(), [bits, offsets, b"".join(texts)]
        elif values.dtype == bool:
            kind, parts = arrow.bool_(), [bits, np.packbits(values, bitorder="little")]
        else:
            kind, parts = arrow.from_numpy_dtype(values.dtype), [bits, np.ascontiguousarray(values)]
        buffers = [part if part is None else arrow.py_buffer(part) for part in parts]
        return arrow.Array.from_buffers(kind, len(values), buffers)

    names = np.array(results.classes, object if isinstance(results.classes[0], str) else None)

    def table(batch: Batch) -> Any:
        rest = (batch.confidence, *batch.probability.T, *map(_plain, batch.others.values()))
        label = array(names[batch.codes], batch.codes >= 0)
        columns = [array(batch.keys), label, *map(array, rest)]
        return arrow.RecordBatch.from_arrays(columns, names=results.columns)

    tables = map(table, results.batches(step))
    first = next(tables)
    with parquet.ParquetWriter(file, first.schema, use_dictionary=["label"]) as writer:
        tables, first = chain(iter([first]), tables), None  # type: ignore[assignment]
        for each in tables:
            writer.write_batch(each)


def write_hdf5(file: IO[bytes], results: Results, step: int) -> None:
    import h5py

    text, start = h5py.string_dtype(), 0
    names = np.array([*map(str, results.classes), ""], object)
    with h5py.File(file, "w") as root:
        root.create_dataset("classes", data=names[:-1], dtype=text)
        for keys, codes, confidence, probability, others in results.batches(step):
            members = {results.key: keys, "label": names[codes], "prediction": codes}
            members["confidence"] = confidence
            if results.probabilities:
                members["probability"] = probability
            for name, values in others.items():
                key = name if name in MARKS else f"{EXTRA_GROUP}/{name.replace('/', '%2F')}"
                members[key] = _plain(values)
            for key, values in members.items():
                if values.dtype == object and any("\0" in value for value in values):
                    raise SnugfitError(f"HDF5 cannot hold the NUL in '{key}'. Export to .parquet.")
                if not start:
                    dtype = text if values.dtype == object else values.dtype
                    root.create_dataset(key, (len(results), *values.shape[1:]), dtype)
                root[key][start : start + len(values)] = values
            start += len(codes)
