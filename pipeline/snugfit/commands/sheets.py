"""Sheets for people: suggested rows to fill in, and suspect labels to correct."""

from collections.abc import Sequence
from typing import IO, Any

import numpy as np

from snugfit.commands.shown_columns import InputColumns
from snugfit.execution.memory_baseline import Caller
from snugfit.stored_run import StoredRun
from snugfit_storage.export.sheets import write_label_sheet
from snugfit_storage.run import schema
from snugfit_storage.run.versions import one_version


def write_suggestions(
    stream: IO[str],
    run: StoredRun,
    rows: np.ndarray,
    show: Sequence[str],
    data: Any,
    memory: int | None,
    is_audit: bool,
) -> None:
    """With the present guess, unless the answers are to judge it."""
    own: dict[str, Any] = {}
    with one_version(run.store):
        if run.classes and not is_audit:
            chances = run.probability[rows]
            own["predicted"] = np.array(run.classes, object)[chances.argmax(axis=1)]
            own["confidence"] = [f"{chance:.2f}" for chance in chances.max(axis=1)]
        _write(stream, run, rows, own, cells_beside(run, rows, show, data, memory))


def write_suspects(
    stream: IO[str],
    run: StoredRun,
    rows: np.ndarray,
    show: Sequence[str],
    data: Any,
    memory: int | None,
) -> None:
    with one_version(run.store):
        stored, classes = schema.LABELS.load(run.store), run.classes
        places = np.searchsorted(stored["rows"], rows)
        own = {"belief": [f"{belief:.2f}" for belief in stored["belief"][places]]}
        labels = [classes[code] for code in stored["codes"][places]]
        _write(stream, run, rows, own, cells_beside(run, rows, show, data, memory), labels)


def cells_beside(
    run: StoredRun, rows: Any, names: Sequence[str], data: Any, memory: int | None
) -> dict[str, list[str]]:
    if not names:
        return {}
    caller, columns, rows = Caller.now(), InputColumns(run, data, names), np.asarray(rows)
    caller.require_room(memory, columns.reading_bytes(rows), "showing columns")
    return columns.at(rows)


def _write(
    stream: IO[str],
    run: StoredRun,
    rows: np.ndarray,
    own: dict[str, Any],
    cells: dict[str, list[str]],
    labels: list[Any] | None = None,
) -> None:
    taken = {*own, "belief"}  # by that column a sheet is known as holding a run's own spellings
    extra = own | {f"{name} (data)" if name in taken else name: cells[name] for name in cells}
    ids = None if run.ids is None else list(run.ids[rows])
    write_label_sheet(stream, rows.tolist(), ids, extra, labels)
