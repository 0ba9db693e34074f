"""No command loses a label: they are saved beside the run, or carried into the next fit."""

import itertools
import json
import os
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import IO, Any

import numpy as np

from snugfit.execution.engine import spans
from snugfit_storage.errors import DamagedError, SnugfitError
from snugfit_storage.export.sheets import write_label_sheet
from snugfit_storage.inputs.columns import column_blocks
from snugfit_storage.inputs.source import Column
from snugfit_storage.labels.reading import Labels
from snugfit_storage.run.held import PATHS, SKIP, Held
from snugfit_storage.run.rescue import Rescued, rescue
from snugfit_storage.run.schema import Group
from snugfit_storage.store import LocalStore, Store
from snugfit_storage.store.local import temporary_root
from snugfit_storage.store.records import Record
from snugfit_storage.store.rowarray import RowArray

STEP = 2**12
WORDS = {"labels": "labels", "audit": "audit labels", "skipped": "skipped rows"}


def rescue_before_replacing(run: Store) -> Rescued:
    try:
        return rescue(run)
    except DamagedError as error:
        raise SnugfitError(
            f"The labels in {run} cannot be read, so it is not replaced: {error} "
            "To start afresh, move the run away."
        ) from None


def write_sheet(stream: IO[str], old: Rescued, group: str = "labels") -> None:
    """In row order. Labels come with the probability that the other labels give them."""
    record = old.held.groups[group]
    ids = None if old.ids is None else _ids_at(old.ids, record["rows"])
    # By that column, even if empty, the sheet is read back literally: -1 and NA stay classes.
    beliefs = record.get("belief", np.full(len(record["rows"]), np.nan))
    extra = {"belief": ("" if np.isnan(belief) else f"{belief:.2f}" for belief in beliefs)}
    write_label_sheet(stream, record["rows"], ids, extra, _names(old.held, group))


def save_dropped(
    run: Store, old: Rescued, new: Rescued, amends: bool, tell: Callable[[str], None]
) -> None:
    """Save each group of which `new` lacks something. Where it `amends`, a label may change."""
    by_id = old.ids is not None and new.ids is not None and not amends
    for group, record in old.held.groups.items():
        had, has = (_marks(side, group, by_id, with_class=not amends) for side in (old, new))
        if dropped := np.count_nonzero(~np.isin(had, has)):
            place = _save(run, old, group)
            tell(
                f"{run} will no longer hold {dropped:,} of its {len(record['rows']):,} "
                f"{WORDS[group]}. All are saved in {place}."
            )


def _ids_at(ids: RowArray, rows: np.ndarray) -> Iterator[str]:
    return (name for step in spans(len(rows), STEP) for name in ids[rows[slice(*step)]])


def _names(held: Held, group: str) -> Iterator[Any]:
    record = held.groups[group]
    if "codes" not in record:
        return itertools.repeat(SKIP, len(record["rows"]))
    return map(held.classes(group).__getitem__, record["codes"])


def _marks(side: Rescued, group: str, by_id: bool, with_class: bool) -> np.ndarray:
    """A number for each entry, which two runs share if they hold the same of the same row."""
    if group not in side.held.groups:
        return np.empty(0, np.int64)
    rows = side.held.groups[group]["rows"]
    if not with_class:
        return rows
    keys = _ids_at(side.ids, rows) if by_id and side.ids is not None else rows
    pairs = zip(keys, _names(side.held, group), strict=True)
    return np.fromiter((hash(f"{key}\0{name}") for key, name in pairs), np.int64, len(rows))


def _save(run: Store, old: Rescued, group: str) -> Store:
    """Under a name that nothing else has, unless an earlier try saved the very same."""
    folder = temporary_root().path
    with tempfile.TemporaryFile("w+", encoding="utf-8", newline="", dir=folder) as sheet:
        write_sheet(sheet, old, group)

        def pieces(file: Any) -> Iterator[bytes]:
            file.seek(0)
            return iter(lambda: file.read(2**20), b"")

        sheet.flush()
        for number in itertools.count(1):
            place = run.sibling(f".{group}-{number}.csv")
            if not place.is_object():
                if place.names():
                    continue
                place.write("", pieces(sheet.buffer))
                break
            with place.open() as saved:
                pairs = itertools.zip_longest(pieces(saved), pieces(sheet.buffer))
                if all(first == second for first, second in pairs):
                    break
    no_more_open_than(run, place)
    place.sync()
    return place


def no_more_open_than(run: Store, place: Store) -> None:
    """Those who cannot read a run cannot read what is put beside it."""
    if isinstance(run, LocalStore) and isinstance(place, LocalStore) and os.name == "posix":
        allowed, mode = run.path.stat().st_mode, place.path.stat().st_mode & 0o7777
        shut = sum(rights for rights in (0o070, 0o007) if not allowed & rights)
        if mode & shut:
            place.path.chmod(mode & ~shut)


def carried(run: Store, old: Rescued, rows: int, ids: Column | None) -> Held:
    """What a run holds, on the rows of a new input: by id where both have ids, else by number."""
    if not old.has_names:
        raise SnugfitError(
            f"{run} has lost the names of its classes. Print its labels with `snugfit labels`, "
            "put the names back, and give that file as --labels."
        )
    before = old.held.context["rows"] or rows
    if (old.ids is None or ids is None) and (
        rows < before or (rows > before and old.ids is not None)
    ):
        raise SnugfitError(
            f"{run} has {before:,} rows and the input {rows:,}, with no ids on both sides to match "
            "them by. Print its labels with `snugfit labels`, renumber them, and give them as "
            "--labels."
        )
    groups = {}
    for group, record in old.held.groups.items():
        if old.ids is not None and ids is not None:
            places = _rows_by_id(_ids_at(old.ids, record["rows"]), ids)
            record = _moved(record, places)
            if "populations" in record:  # as the audited rows went, so did those they stood for
                left = record["populations"] * np.count_nonzero(places >= 0) // len(places)
                record["populations"] = left
        if len(record["rows"]):
            groups[group] = record
    return replace(old.held, groups=groups)


def _rows_by_id(wanted: Iterator[str], ids: Column) -> np.ndarray:
    """-1 for an id that is absent, or that stands for no single row."""
    marks = np.fromiter(map(hash, wanted), np.int64)
    distinct, inverse, counts = np.unique(marks, return_inverse=True, return_counts=True)
    rows, seen = np.full(len(distinct), -1), np.zeros(len(distinct), np.int64)
    for start, block in column_blocks(ids):
        own = np.fromiter(map(hash, block), np.int64, len(block))
        places = np.searchsorted(distinct, own) % len(distinct)
        found = np.flatnonzero(distinct[places] == own)
        rows[places[found]] = start + found
        np.add.at(seen, places[found], 1)
    return np.where((seen == 1) & (counts == 1), rows, -1)[inverse]


def _moved(record: Record, rows: np.ndarray) -> Record:
    order = np.argsort(rows)[np.count_nonzero(rows < 0) :]
    each_row = [name for name, value in record.items() if np.shape(value)[:1] == rows.shape]
    return record | {name: record[name][order] for name in each_row} | {"rows": rows[order]}


def labels_of(held: Held) -> Labels | None:
    """Without the classes that no row is left of."""
    if (record := held.groups.get("labels")) is None:
        return None
    used, codes = np.unique(record["codes"], return_inverse=True)
    classes = [held.classes("labels")[code] for code in used]
    return Labels(np.array(record["rows"]), codes.astype(record["codes"].dtype), classes)


def stage_others(held: Held, staged: Store) -> None:
    """The audit labels and skipped rows, with their own classes, since the run's may change."""
    for group, record in held.groups.items():
        if group != "labels":
            if "codes" in record:
                record = record | {"classes": json.dumps(held.classes(group))}
            Group(PATHS[group], " ".join(record)).save(staged, record)
