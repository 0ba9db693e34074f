"""Records: a few named arrays, saved as one checksummed object."""

import json
import math
from collections.abc import Mapping
from typing import Any

import google_crc32c
import numpy as np

from snugfit_storage.store import Store
from snugfit_storage.store.checksums import as_bytes, read_whole_sealed

type Record = dict[str, Any]  # arrays and NumPy scalars

ALIGNMENT = 16


def save_record(store: Store, key: str, record: Mapping[str, Any]) -> int:
    """Returns the count of bytes before the checksum."""
    arrays = {name: np.asarray(value) for name, value in record.items()}
    header = json.dumps([[name, a.dtype.str, a.shape] for name, a in arrays.items()]).encode()
    parts: list[Any] = []
    for part in (len(header).to_bytes(8, "little"), header, *map(as_bytes, arrays.values())):
        parts += [part, bytes(-len(part) % ALIGNMENT)]
    seal = 0
    for part in parts:
        seal = google_crc32c.extend(seal, part)
    store.write(key, [*parts, seal.to_bytes(4, "little")])
    return sum(map(len, parts))


def load_record(store: Store, key: str) -> Record:
    """The arrays are read-only views of one buffer."""
    content, offset = read_whole_sealed(store, key), 0

    def take(size: int) -> np.ndarray:
        nonlocal offset
        start, offset = offset, offset + size + -size % ALIGNMENT
        return content[start : start + size]

    header = take(int.from_bytes(take(8).tobytes(), "little")).tobytes()
    return {
        name: take(np.dtype(kind).itemsize * math.prod(shape)).view(kind).reshape(shape)[()]
        for name, kind, shape in json.loads(header)
    }
