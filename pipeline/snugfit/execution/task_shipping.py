"""Jobs on their way to a worker. Their large arrays go through the store, once for each pass.

Sent with each job, a model's arrays would fill the client and the scheduler with copies.
"""

import functools
import pickle
from collections.abc import Callable

import numpy as np

from snugfit_storage.store import RemoteStore, Store
from snugfit_storage.store.checksums import read_sealed, sealed

LARGE_BYTES, LARGE_IF_REMOTE = 2**16, 2**20


class Packer:
    def __init__(self, store: Store) -> None:
        self.store = store
        self.large_bytes = LARGE_IF_REMOTE if isinstance(store, RemoteStore) else LARGE_BYTES
        self.written: dict[str, np.ndarray] = {}  # held, so that no other array takes an address

    def pack(self, job: Callable[[], None]) -> Callable[[], None]:
        """A small call that fetches the job's arrays and runs it."""
        parts: list[tuple[str, int]] = []

        def stays_in_pickle(buffer: pickle.PickleBuffer) -> bool:
            content = np.frombuffer(buffer.raw(), np.uint8)
            if len(content) < self.large_bytes:
                return True
            key = f"{content.ctypes.data}-{len(content)}"
            if key not in self.written:
                self.store.write(key, sealed(content))
                self.written[key] = content
            parts.append((key, len(content)))
            return False

        rest = pickle.dumps(job, protocol=5, buffer_callback=stays_in_pickle)
        return functools.partial(_unpack_and_run, rest, self.store, parts)


def _unpack_and_run(rest: bytes, store: Store, parts: list[tuple[str, int]]) -> None:
    buffers = [read_sealed(store, key, np.empty(size, np.uint8)).data for key, size in parts]
    pickle.loads(rest, buffers=buffers)()
