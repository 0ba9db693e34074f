"""Telling an earlier export, which may be replaced, from a file that somebody has worked on.

The columns must be ours, and each label must still be the one that its confidence belongs to.
A label that was corrected by hand breaks that.
"""

import csv
import io
from collections.abc import Sequence
from itertools import takewhile
from typing import IO, Any

import numpy as np

from snugfit_storage.export.columns import MARKS, PROBABILITY
from snugfit_storage.export.writers import EXTRA_GROUP, TRUTHS
from snugfit_storage.safe_text import csv_cell

LONGEST_LINE = 2**25
STEP = 2**13


def _class_names(header: Sequence[str]) -> list[str] | None:
    """The classes that have a column of probabilities. None if no export has this header."""
    if list(header[:3]) not in (["row", "label", "confidence"], ["id", "label", "confidence"]):
        return None
    rest = list(header[3:])
    chances = list(takewhile(lambda name: name.startswith(PROBABILITY), rest))
    others = rest[len(chances) :]
    # Only behind one of the marks can further columns be the input's.
    is_ours = (not others or others[0] in MARKS) and bool(chances or "given" in others[:2])
    return [name.removeprefix(PROBABILITY) for name in chances] if is_ours else None


def is_csv_export(file: IO[bytes]) -> bool:
    text = io.TextIOWrapper(file, "utf-8", newline="")
    first = text.readline(2**20)
    # A spreadsheet ends its lines otherwise.
    if first.endswith("\r\n") or not first.startswith(("row,label,", "id,label,")):
        return False
    limit = csv.field_size_limit(LONGEST_LINE)
    try:
        text.seek(0)
        rows = csv.reader(iter(lambda: text.readline(LONGEST_LINE), ""))
        if (names := _class_names(header := next(rows))) is None:
            return False
        places = {next(csv.reader([csv_cell(n)]))[0]: at for at, n in enumerate(names, 3)}
        given = header.index("given") if "given" in header else None
        return all(
            len(row) == len(header)
            and row[2]
            and (not (names and row[1]) or row[places[row[1]]] == row[2])
            and (given is None or row[given] in TRUTHS)  # as no other program spells them
            for row in rows
        )
    finally:
        csv.field_size_limit(limit)


def is_parquet_export(file: IO[bytes]) -> bool:
    from pyarrow import parquet

    source = parquet.ParquetFile(file, pre_buffer=False)
    names = _class_names(source.schema_arrow.names)
    if (
        names is None
        or source.schema_arrow.metadata
        or "cpp-arrow" not in source.metadata.created_by
    ):
        return False

    def column(group: int, name: str) -> Any:
        return source.read_row_group(group, [name], use_threads=False).column(0).chunks

    def numbers(group: int, name: str) -> np.ndarray:
        # From the buffers, because to_numpy would import pandas.
        parts = [np.frombuffer(c.buffers()[1], np.float32, len(c)) for c in column(group, name)]
        return np.concatenate(parts)

    places = {name: place for place, name in enumerate(names)}
    for group in range(source.num_row_groups if names else 0):
        labels = (label for chunk in column(group, "label") for label in chunk.to_pylist())
        codes = np.fromiter((-1 if name is None else places[str(name)] for name in labels), int)
        confidence = numbers(group, "confidence")
        for code in np.unique(codes[codes >= 0]):
            if (numbers(group, PROBABILITY + names[code]) != confidence)[codes == code].any():
                return False
    return True


def is_hdf5_export(file: IO[bytes]) -> bool:
    import h5py

    with h5py.File(file, "r") as root:
        required = {"classes", "label", "prediction", "confidence"}
        allowed = {*required, "row", "id", "probability", *MARKS, EXTRA_GROUP}
        if root.attrs or not required <= set(root) <= allowed:
            return False
        names = np.array([*root["classes"].asstr()[:], ""], object)
        for start in range(0, len(root["label"]), STEP):
            rows = slice(start, start + STEP)
            if (root["label"].asstr()[rows] != names[root["prediction"][rows]]).any():
                return False
    return True
