"""Reading the labels of a run in any state: whole, damaged or half published."""

from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from snugfit_storage.errors import DamagedError
from snugfit_storage.run.held import PATHS, Held, load_spare
from snugfit_storage.run.publishing import overlap, stored_attributes
from snugfit_storage.run.schema import IDS
from snugfit_storage.run.versions import Version
from snugfit_storage.store import Store
from snugfit_storage.store.rowarray import RowArray


class Rescued(NamedTuple):
    held: Held
    ids: RowArray | None  # where they are whole, and surely of the same rows
    has_names: bool = True  # or the classes are only numbered


def rescue(run: Store) -> Rescued:
    """It holds no groups where there never were labels, and fails where they are beyond reading."""
    attributes = stored_attributes(run) or {}
    places, held, has_names = dict.fromkeys(PATHS, run), None, True
    if attributes.get("complete") and isinstance(attributes.get("classes"), list):
        with suppress(DamagedError):
            held = Held.read(places, attributes)
    if held is None or (attributes.get("summary") and "labels" not in held.groups):
        held = load_spare(run)
    if held is None:  # of format 1, which kept no spare
        held = Held.read(places, attributes)
        if "labels" in held.groups:
            count = int(held.groups["labels"]["codes"].max()) + 1
            if not (has_names := len(held.context["classes"] or ()) == count):
                held.context["classes"] = [f"class {code}" for code in range(count)]
        elif attributes.get("summary"):
            raise DamagedError(f"{run}/{PATHS['labels']} is missing. Restore it from a copy.")
    return Rescued(held, _ids(run, held, attributes) if held.groups else None, has_names)


def _ids(run: Store, held: Held, attributes: dict[str, Any]) -> RowArray | None:
    pending = attributes.get("pending") or {}
    if any(overlap(IDS, member) for member in (*pending.get("new", ()), *pending.get("gone", ()))):
        return None
    try:
        ids = RowArray.open(run / IDS, Version(run, attributes, IDS))
        if held.context["rows"] not in (None, len(ids)):
            return None
        for record in held.groups.values():
            for chunk in np.unique(record["rows"] // ids.chunk_rows):
                ids[chunk * ids.chunk_rows]  # its checksum covers the chunk
    except DamagedError:
        return None
    return ids
