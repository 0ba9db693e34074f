"""Cells of the input beside a run's rows, provided that they are still the same rows."""

import os
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from snugfit.stored_run import StoredRun
from snugfit_storage.errors import ChangedError, SnugfitError
from snugfit_storage.export.columns import ExtraColumns
from snugfit_storage.inputs import column_batches, open_input
from snugfit_storage.inputs.columns import as_text, text_bytes
from snugfit_storage.inputs.files import digest
from snugfit_storage.inputs.opening.dispatch import stored_at
from snugfit_storage.inputs.opening.formats import locate
from snugfit_storage.inputs.opening.showing import shown_table
from snugfit_storage.inputs.source import Column, Input, Source, TableOptions
from snugfit_storage.inputs.tables.table import Columns
from snugfit_storage.labels.classes import canonical
from snugfit_storage.run import schema
from snugfit_storage.run.fitted_input import input_digest
from snugfit_storage.store import LocalStore, open_store, without_credentials
from snugfit_storage.store.rowarray import METADATA

Cells = dict[str, np.ndarray]


def input_facts(data: Any, found: Input, source: Source) -> schema.Attributes:
    """How a run finds its input again, and knows it. Plain matrices have no columns to show."""
    is_address = isinstance(data, str | os.PathLike)
    has_columns = source.schema is not None or source.ids is not None
    return {
        "input": without_credentials(open_store(data).location) if is_address else None,
        "input_digest": content_digest(found.location) if found.location and has_columns else None,
        "obs_columns": found.obs_columns,
    }


def content_digest(address: Any) -> str:
    stored = locate(address, is_text=True)
    if stored.location == stored.store.location or not stored.parts:
        return input_digest(open_store(stored.location))
    return digest(*(input_digest(stored.store / part) for part in stored.parts))  # a pattern


class _Origin(NamedTuple):
    """Where some consecutive rows of a run came from."""

    start: int
    stop: int
    data: Any
    digest: str | None
    like: dict[str, Any] | None  # the run's schema, with the way in which this input was read


def named_inputs(data: Any) -> list[Any]:
    return [] if data is None else list(data) if isinstance(data, list | tuple) else [data]


def _origins(run: StoredRun, given: Sequence[Any], names: Sequence[str]) -> list[_Origin]:
    """The fit's input and the appended ones, with those `given` in their places."""
    attributes = run.attributes
    like = run.table_schema if "model_id" in attributes else None
    batches = attributes.get("appended", [])
    start = attributes["rows"] - sum(batch["rows"] for batch in batches)
    if attributes.get("obs_columns"):
        like = (like or {}) | {"obs_columns": attributes["obs_columns"]}
    origins = [_Origin(0, start, attributes.get("input"), attributes.get("input_digest"), like)]
    for batch in batches:
        span = start, (start := start + batch["rows"])
        own = (like or {}) | batch["table"]
        origins.append(_Origin(*span, batch["input"], batch["input_digest"], own))
    if len(given) == len(origins):
        return [o if d is None else o._replace(data=d) for o, d in zip(origins, given, strict=True)]
    digests, unknown = [origin.digest for origin in origins], []
    for data in given:
        stored = stored_at(data, TableOptions(**(like or {}).get("reading", {})))
        if stored and (found := content_digest(stored.location)) in digests:
            origins = [o._replace(data=data) if o.digest == found else o for o in origins]
        else:
            unknown.append(data)
    if len(given) == len(unknown) == 1 and _count_rows(given[0], names[0], like) == start:
        return [_Origin(0, start, given[0], None, like)]
    places = [place for place, origin in enumerate(origins) if origin.data is None] or [0]
    if unknown and len(unknown) != len(places):
        raise SnugfitError(
            f"The run's rows came from {len(origins):,} inputs. Name each in turn with --data, or "
            f"one table of all {start:,} rows."
        )
    for place, data in zip(places, unknown, strict=False):
        origins[place] = origins[place]._replace(data=data)
    return origins


def _count_rows(data: Any, name: str, like: dict[str, Any] | None) -> int:
    if (table := shown_table(data, [name], like)).rows_are_exact:
        return table.rows
    return sum(len(cells[name]) for cells in column_batches(data, [name], like))


class InputColumns:
    """Some columns of a run's inputs. `data` names those that have moved or were never stored."""

    def __init__(self, run: StoredRun, data: Any, names: Sequence[str]) -> None:
        self.run, self.names = run, list(dict.fromkeys(names))
        self.origins = _origins(run, named_inputs(data), self.names)

    def reading_bytes(self, rows: np.ndarray | None = None) -> int:
        return max((part.reading_bytes for part in self._parts(rows)), default=0)

    def _parts(self, rows: np.ndarray | None) -> Iterator[_InputCells]:
        """Only the inputs that hold some of these rows are opened."""
        for origin in self.origins:
            if rows is None or ((rows >= origin.start) & (rows < origin.stop)).any():
                yield _InputCells(self.run, origin, self.names)

    def _batches(self, rows: np.ndarray | None) -> Iterator[tuple[int, int, Cells]]:
        return (batch for part in self._parts(rows) for batch in part.batches(rows))

    def at(self, rows: np.ndarray) -> dict[str, list[str]]:
        shown = {name: np.full(len(rows), "", object) for name in self.names}
        for start, stop, cells in self._batches(rows):
            inside = (rows >= start) & (rows < stop)
            for name, texts in shown.items():
                texts[inside] = cells[name][rows[inside] - start]
        return {name: texts.tolist() for name, texts in shown.items()}

    def for_export(self) -> ExtraColumns:
        batches, held, end = self._batches(None), dict.fromkeys(self.names, np.empty(0, object)), 0

        def read(start: int, stop: int) -> Cells:
            nonlocal end
            parts = [dict(held)]
            while end < stop:
                _, end, cells = next(batches)
                parts.append(cells)
            if stop == len(self.run):
                next(batches, None)  # which looks at what follows the last row
            joined = {name: np.concatenate([part[name] for part in parts]) for name in held}
            held.update({name: texts[stop - start :] for name, texts in joined.items()})
            return {name: texts[: stop - start] for name, texts in joined.items()}

        row_bytes = max(part.row_bytes() for part in self._parts(None))
        return ExtraColumns(self.names, read, row_bytes, self.reading_bytes())


class _InputCells:
    """The columns of one input."""

    def __init__(self, run: StoredRun, origin: _Origin, names: Sequence[str]) -> None:
        self.run, self.origin, self.names = run, origin, list(names)
        self.data, self.like = origin.data, origin.like
        if self.data is None:
            is_all = origin.stop - origin.start == len(run)
            whose = (
                "its input"
                if is_all
                else f"the input of rows {origin.start:,} to {origin.stop - 1:,}"
            )
            raise SnugfitError(f"The run does not know where {whose} is. Name it with --data.")
        self.table = shown_table(self.data, self.names, self.like)
        self.reading_bytes = self.table.reading_memory([*map(self.table.column, self.names)])

    def row_bytes(self) -> int:
        return sum(map(text_bytes, next(column_batches(self.data, self.names, self.like)).values()))

    def batches(self, rows: np.ndarray | None) -> Iterator[tuple[int, int, Cells]]:
        """As far as `rows` reach, or all. Ids vouch for each row, or else the digest for all."""
        ids, before, (first, end) = self.run.ids, self.table.fingerprint(), self.origin[:2]
        id_column, own_ids = (None, None) if ids is None else self._ids_now()
        if not (id_column or own_ids is not None or self._is_unchanged()):
            raise self._changed()
        names = [*self.names, id_column] if id_column else self.names
        if rows is not None:
            end = (rows := rows[rows < end]).max(initial=-1) + 1
        start = first
        for cells in column_batches(self.data, names, self.like):
            stop = start + len(cells[self.names[0]])
            if rows is None and stop > end:
                raise self._changed()
            wanted = (
                np.arange(start, stop) if rows is None else rows[(rows >= start) & (rows < stop)]
            )
            if ids is not None and len(wanted) and (id_column or own_ids is not None):
                now = (
                    cells[names[-1]]
                    if own_ids is None
                    else as_text(own_ids.read(start - first, stop - first))
                )
                pairs = zip(now[wanted - start], ids.take(wanted), strict=True)
                if any(canonical(one) != canonical(other) for one, other in pairs if one != other):
                    raise self._changed()
            yield start, min(stop, end), cells
            if (start := stop) >= end and rows is not None:
                break
        if start < end or self.table.fingerprint() != before:
            raise self._changed()

    def _ids_now(self) -> tuple[str | None, Column | None]:
        """The name of a table's column of ids, or AnnData's ids."""
        if isinstance(self.table, Columns):
            column = ((self.like or {}).get("obs_columns") or {}).get("id_column")
            found = open_input(self.data, TableOptions(id_column=column), like=self.like)
            return None, found.ids if isinstance(found, Source) else None
        return self.table.find((self.like or {}).get("id_column") or "id"), None

    def _is_unchanged(self) -> bool:
        reading = TableOptions(**(self.like or {}).get("reading", {}))
        if (stored := stored_at(self.data, reading)) is None:
            return self.table.rows == self.origin.stop - self.origin.start  # all that it can show
        run, location = self.run, stored.location
        if recorded := self.origin.digest:
            return recorded == content_digest(location)
        # A fit of format 1, or on an object in memory, recorded nothing. That leaves the clock.
        fitted, place = (run.store / schema.REDUCTION.path / METADATA).stat(), open_store(location)
        is_local = isinstance(place, LocalStore) and isinstance(run.store, LocalStore)
        if not (fitted and is_local and self.data == run.attributes.get("input")):
            return True
        return all(stat.version <= fitted.version for _, stat in place.files())

    def _changed(self) -> ChangedError:
        since = "it was appended" if self.origin.start else "the fit"
        return ChangedError(
            f"{self.table.name} has changed since {since}, so its cells may be of other rows. "
            "Name the file as it was with --data, or fit again with --overwrite --keep-labels."
        )


def shown_columns(
    run: StoredRun, data: Any, names: Sequence[str], rows: np.ndarray
) -> dict[str, list[str]]:
    return InputColumns(run, data, names).at(rows)
