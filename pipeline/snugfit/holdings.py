"""All that people have given a run: labels, audit labels and skipped rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from snugfit.audit import (
    DRAWN,
    NO_LABELS,
    NO_ROWS,
    SKIP,
    Audit,
    labels_record,
    load_if_held,
    skip_marks,
    skips_in,
)
from snugfit.stored_run import StoredRun
from snugfit_storage.errors import SnugfitError
from snugfit_storage.inputs.columns import as_text
from snugfit_storage.labels.joining import SHARED, UNKNOWN, find_rows, hashes_of
from snugfit_storage.labels.reading import Labels, read_labels
from snugfit_storage.run import schema
from snugfit_storage.store.records import Record


@dataclass(frozen=True)
class Holdings:
    labels: Labels
    audit: Audit
    skipped: np.ndarray
    options: dict[str, Any]
    unlabeled: Sequence[Any]
    changes: dict[str, Any] | None  # what the last edit of the labels did

    @classmethod
    def of(cls, run: StoredRun) -> Holdings:
        attributes, skipped = run.attributes, load_if_held(run, schema.SKIPPED)
        return cls(
            run.stored_labels or NO_LABELS,
            Audit.of(run),
            skipped["rows"] if skipped else NO_ROWS,
            attributes.get("options", {}),
            attributes["unlabeled"],
            attributes.get("changes"),
        )

    def skipping(self, rows: np.ndarray) -> Holdings:
        """A drawn row stays in the audit, or skipping the hard ones would flatter the model."""
        if not len(rows):
            return self
        audit = self.audit
        if len(drawn := np.intersect1d(rows, audit.waiting)):
            origins = np.full(len(drawn), DRAWN)
            audit = audit.merged(skip_marks(drawn), origins, audit.draws.population_of(drawn))
        return replace(self, audit=audit, skipped=np.union1d(self.skipped, rows))

    def changed_groups(self, before: Holdings) -> list[tuple[schema.Group, Record]]:
        """To be stored anew. Labels of several classes are stored with their classifier."""
        groups = []
        if self.labels is not before.labels and len(self.labels.classes) < 2:
            groups.append((schema.ONE_CLASS, labels_record(self.labels)))
        if self.audit.entries is not before.audit.entries:
            groups.append((schema.AUDIT, self.audit.record()))
        if self.audit.draws is not before.audit.draws:
            groups.append((schema.DRAWS, self.audit.draws._asdict()))
        if self.skipped is not before.skipped:
            groups.append((schema.SKIPPED, {"rows": self.skipped}))
        return groups


def read_for(
    run: StoredRun, given: Any, unlabeled: Sequence[Any], known: Sequence[Any]
) -> tuple[Labels, np.ndarray]:
    """Labels of a run's rows, and the rows that they say to skip."""
    schema = run.table_schema if "model_id" in run.attributes else None
    return with_skips(
        lambda marks: read_labels(
            given, rows=len(run), ids=run.ids, unlabeled=marks, known_classes=known, schema=schema
        ),
        unlabeled,
    )


def with_skips(
    read: Callable[[Sequence[Any]], Any], unlabeled: Sequence[Any]
) -> tuple[Any, np.ndarray]:
    """`read` takes the marks of unlabelled rows."""
    if not (labels := read(unlabeled)) or not len(skips := skips_in(labels)):
        return labels, NO_ROWS
    # Beside that text, 3.0 was not taken for the class 3.
    labels = read([*(unlabeled or [-1] * ("-1" not in labels.classes)), SKIP])
    return replace(labels.without(skips), join=labels.join, unmatched=labels.unmatched), skips


def rows_named(run: StoredRun, keys: Any) -> np.ndarray:
    """Numbers are rows, and text is ids. Text that is no id may spell a row: 7, or row:7."""
    keys = np.ravel(
        keys if hasattr(keys, "__array__") or np.isscalar(keys) else np.array(list(keys), object)
    )
    if keys.dtype == bool and len(keys) == len(run):
        return np.flatnonzero(keys)
    if keys.dtype.kind in "iu" and ((keys >= 0) & (keys < len(run))).all():
        return np.unique(keys).astype(np.int64)
    texts, rows = as_text(keys), np.full(len(keys), UNKNOWN)
    is_text = np.array([isinstance(key, str) for key in keys.tolist()], bool)
    if (ids := run.ids) is not None:
        rows[is_text] = find_rows(hashes_of(texts[is_text]), ids)
    has_ids = (rows != UNKNOWN).any()
    for place in np.flatnonzero(rows < 0):
        text, number = texts[place], texts[place].removeprefix("row:")
        if rows[place] == SHARED:
            raise SnugfitError(f"Several rows share the id '{text}'. Name one by number, as row:7.")
        # Among ids, a bare number that is none is more likely a slip than a row.
        is_id = is_text[place] and has_ids and number == text
        if is_id or not number.isdecimal() or int(number) >= len(run):
            nor_id = "" if ids is None else f", and ids look like '{ids[0]}'"
            raise SnugfitError(
                f"{run.store} has no row '{text}'. Rows go from 0 to {len(run) - 1}{nor_id}."
            )
        rows[place] = int(number)
    return np.unique(rows)
