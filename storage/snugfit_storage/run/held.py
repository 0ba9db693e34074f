"""What people gave a run and nobody can compute again, and the spare copy that it keeps of that.

The copy is one checksummed object that needs nothing else in the run to be understood.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from snugfit_storage.errors import DamagedError
from snugfit_storage.run.schema import LABELS, Group
from snugfit_storage.store import Store
from snugfit_storage.store.records import Record, load_record, save_record
from snugfit_storage.store.rowarray import METADATA, RowArray

# Each has sorted `rows`. Its `codes`, if any, index the run's classes or a JSON list of its own.
PATHS = {"labels": LABELS.path, "audit": "model/audit", "skipped": "model/skipped"}
SKIP = "(skip)"  # in place of a label, for a row that nobody can or will label
SPARE = "spare_labels"
SPARE_FILES = (f"{SPARE}/c.0", f"{SPARE}/{METADATA}")
CONTEXT = ("classes", "unlabeled", "rows", "model_id")


@dataclass(frozen=True)
class Held:
    groups: dict[str, Record]
    context: dict[str, Any]  # the run's attributes that give them their meaning

    @classmethod
    def read(cls, places: Mapping[str, Store], attributes: Mapping[str, Any]) -> Held:
        """Each group from the run, or the staged members, that `places` names for it."""
        groups = {}
        for name, place in places.items():
            if (place / PATHS[name]).names():
                groups[name] = Group(PATHS[name], "").load(place)
        return cls(groups, {name: attributes.get(name) for name in CONTEXT})

    def classes(self, group: str) -> list[Any]:
        own = self.groups[group].get("classes")
        return self.context["classes"] if own is None else json.loads(str(own))


def save_spare(run: Store, held: Held) -> None:
    record = {
        f"{group}/{name}": value
        for group, fields in held.groups.items()
        for name, value in fields.items()
    }
    record["context"] = np.frombuffer(json.dumps(held.context).encode(), np.uint8)
    size = save_record(run, SPARE_FILES[0], record)
    RowArray.create(run / SPARE, (size,), np.uint8, size, ["byte"])  # so that Zarr can list it


def load_spare(run: Store) -> Held | None:
    try:
        record = load_record(run, SPARE_FILES[0])
    except DamagedError, NotADirectoryError:
        return None
    held = Held({}, json.loads(record.pop("context").tobytes()))
    for key, value in record.items():
        group, name = key.split("/")
        held.groups.setdefault(group, {})[name] = value
    return held
