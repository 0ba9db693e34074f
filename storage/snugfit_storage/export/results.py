"""Predictions as a CSV, Parquet or HDF5 file within a memory budget, or as a data frame."""

import os
from collections.abc import Callable, Sequence
from pathlib import PurePath
from typing import Any

from snugfit_storage.errors import SnugfitError, import_extra
from snugfit_storage.export import recognising, writers
from snugfit_storage.export.columns import ExtraColumns, Results
from snugfit_storage.export.replacing import replacing
from snugfit_storage.inputs.tables.arrow import IMPORT_BYTES
from snugfit_storage.store import ready_to_write, without_credentials
from snugfit_storage.store.rowarray import TEXT_PIECE, RowArray

STEPS = [2**power for power in range(6, 18)]
READING_BYTES = 12_000_000
COPIES_OF_TEXT = 8  # decoded, at up to four bytes a character, and encoded again by the writer
FORMATS = {
    ".csv": (writers.write_csv, recognising.is_csv_export),
    ".parquet": (writers.write_parquet, recognising.is_parquet_export),
    ".h5": (writers.write_hdf5, recognising.is_hdf5_export),
}


def least_memory(
    file: str | os.PathLike[str],
    rows: int,
    classes: int,
    ids: RowArray | None = None,
    extra: ExtraColumns | None = None,
) -> int:
    return min(_needs(file, rows, classes, ids, extra).values())


def _ending(file: str | os.PathLike[str]) -> str:
    name = without_credentials(str(file))
    if (ending := PurePath(name).suffix.lower()) not in FORMATS:
        raise SnugfitError(f"Cannot tell the format of {name}. End it in .csv, .parquet or .h5.")
    return ending


def _needs(
    file: str | os.PathLike[str],
    rows: int,
    classes: int,
    ids: RowArray | None,
    extra: ExtraColumns | None,
) -> dict[int, int]:
    """For each step: the writer's library, a batch, and what Parquet keeps of each row group."""
    ending, text = _ending(file), 0 if ids is None else ids.store.size()
    fixed = READING_BYTES + COPIES_OF_TEXT * min(text, 2 * TEXT_PIECE)
    fixed += ready_to_write(file)
    row, columns = 700, classes + 5
    if extra is not None:
        fixed += extra.fixed_bytes
        row, columns = row + 4 * extra.row_bytes, columns + len(extra.names)

    def need(step: int) -> int:
        batch = min(rows, step)
        if ending == ".parquet":
            groups = -(-rows // step) + 2 * text // TEXT_PIECE
            footer = columns * (30_000 + 1500 * groups)
            return IMPORT_BYTES + 20_000_000 + footer + batch * (row + 24 * classes)
        if ending == ".h5":
            return 25_000_000 + batch * (row + 16 * classes)
        return batch * (row + 100 * classes)

    return {step: fixed + need(step) for step in STEPS}


def export(
    file: str | os.PathLike[str],
    *,
    memory: int,
    confirm: Callable[[], None] | None = None,
    **parts: Any,
) -> None:
    """Write the `Results` of these parts, whole or not at all. The ending chooses the format.

    `confirm` is called last, and can still stop the file from being replaced.
    """
    results = Results(**parts)
    write, is_export = FORMATS[_ending(file)]
    needs = _needs(file, len(results), len(results.classes), results.ids, results.extra)
    step = max(step for step in STEPS if needs[step] <= max(memory, min(needs.values())))
    with replacing(file, "an export", is_export) as draft:
        write(draft, results, step)
        if confirm:
            confirm()


def to_pandas(
    prediction: RowArray,
    probability: RowArray,
    ids: RowArray | None,
    classes: Sequence[Any],
    min_confidence: float = 0.0,
    **parts: Any,
) -> Any:
    pandas = import_extra("pandas", "tables", "to_pandas")
    results = Results(prediction, probability, ids, classes, min_confidence, **parts)
    whole = results.read(0, len(results))
    index = pandas.Index(whole.keys, name=results.key)
    frame = pandas.DataFrame(whole.probability, index, results.probability_columns)
    frame.insert(0, "label", pandas.Categorical.from_codes(whole.codes, list(classes)))
    frame.insert(1, "confidence", whole.confidence)
    for name, values in whole.others.items():
        frame[name] = values
    return frame
