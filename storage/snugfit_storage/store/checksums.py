"""CRC-32C over arrays, and reads that prove what they return."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

import google_crc32c
import numpy as np

from snugfit_storage.errors import DamagedError
from snugfit_storage.store import Store


def as_bytes(array: np.ndarray) -> np.ndarray:
    """The array's bytes: a view where it is contiguous."""
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


def checksum(array: np.ndarray) -> int:
    return google_crc32c.value(as_bytes(array))


def sealed(array: np.ndarray) -> list[np.ndarray | bytes]:
    """The array's bytes, then their checksum: the layout of Zarr's crc32c codec."""
    content = as_bytes(array)
    return [content, checksum(content).to_bytes(4, "little")]


def read_sealed(store: Store, key: str, target: np.ndarray, offset: int = 0) -> np.ndarray:
    """Fill the contiguous `target` from what `sealed` wrote at `offset`."""
    content, seal = as_bytes(target), memoryview(bytearray(4))
    read_exactly(store, key, offset, content.data, seal)
    check_seal(store, key, content, seal)
    return target


def read_exactly(store: Store, key: str, offset: int, *targets: memoryview) -> None:
    try:
        count = store.read_into(key, offset, *targets)
    except FileNotFoundError:
        raise damaged(store, key, "is missing") from None
    if count != sum(map(len, targets)):
        raise damaged(store, key, "is corrupt")


def check_seal(store: Store, key: str, content: np.ndarray, seal: memoryview) -> None:
    if checksum(content) != int.from_bytes(seal, "little"):
        raise damaged(store, key, "is corrupt")


def read_whole_sealed(store: Store, key: str) -> np.ndarray:
    """The bytes of an object that `sealed` wrote, where its size is not known."""
    try:
        stored = store.read(key)
    except FileNotFoundError:
        raise damaged(store, key, "is missing") from None
    content = np.frombuffer(stored, np.uint8)[:-4]
    if len(stored) < 4 or checksum(content) != int.from_bytes(stored[-4:], "little"):
        raise damaged(store, key, "is corrupt")
    return content


@contextmanager
def open_sealed(store: Store, key: str, size: int) -> Iterator[IO[bytes]]:
    """An object that `sealed` wrote, too long to hold. It is read through once to check it."""
    try:
        opened = (store / key).open()
    except FileNotFoundError:
        raise damaged(store, key, "is missing") from None
    with opened as file:
        seal = 0
        for start in range(0, size - 4, 2**20):
            seal = google_crc32c.extend(seal, file.read(min(2**20, size - 4 - start)))
        if file.read(5) != seal.to_bytes(4, "little"):
            raise damaged(store, key, "is corrupt")
        file.seek(0)
        yield file


def damaged(store: Store, key: str, how: str) -> DamagedError:
    return DamagedError(f"{store}/{key} {how}. Restore it from a copy, or write it again.")
