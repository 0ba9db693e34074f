"""A store behind a URL."""

import errno
import gc
import io
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import IO, Any

from snugfit_storage.store.base import WORK, Buffer, Stat, Store, scatter
from snugfit_storage.store.s3 import S3
from snugfit_storage.store.services import PART_BYTES, Service
from snugfit_storage.store.web import Web

SERVICES: dict[str, type[Service]] = {"s3": S3, "s3a": S3, "http": Web, "https": Web}
READ_AHEAD = 2**20
COPIES_AT_ONCE = 8


class RemoteStore(Store):
    """An fsspec URL. Only the URL is pickled: each process finds its own credentials."""

    def __init__(self, url: str, owner: object = None) -> None:
        self.location, self.owner = url, owner
        address, query = self._address_and_query()
        self.location = address.rstrip("/") + query

    @property
    def _kind(self) -> type[Service]:
        return SERVICES.get(self.location.partition("://")[0], Service)

    def _address_and_query(self) -> tuple[str, str]:
        """A signature in the query holds for everything below the address."""
        address, mark, query = self.location.partition("?")
        return (address, mark + query) if self._kind is Web else (self.location, "")

    def _at(self, key: str = "") -> Service:
        return self._kind((self / key).location)

    def __truediv__(self, prefix: str) -> RemoteStore:
        address, query = self._address_and_query()
        return RemoteStore(f"{address}/{prefix}{query}", self.owner)

    def parent_and_name(self) -> tuple[RemoteStore, str]:
        """A bucket or a host is its own parent, with no name."""
        address, query = self._address_and_query()
        if "/" not in address.partition("://")[2]:
            return self, ""
        parent, _, name = address.rpartition("/")
        return RemoteStore(parent + query, self.owner), name

    def sibling(self, suffix: str) -> RemoteStore:
        parent, name = self.parent_and_name()
        return parent / (name + suffix)

    def connect(self) -> None:
        self._at().connect()

    def stat(self) -> Stat | None:
        return self._at().stat()

    def files(self) -> Iterator[tuple[str, Stat]]:
        if self._kind is Web:
            yield from super().files()
            return
        service = self._at()
        for path, stat in service.objects().items():
            key = path.removeprefix(service.path).removeprefix("/")
            if not path.endswith("/") and not key.startswith(f"{WORK}/"):
                yield key, stat

    def write(self, key: str, buffers: Iterable[Buffer]) -> None:
        self._at(key).write(buffers)

    def swap(self, key: str, previous: bytes | None, content: bytes) -> bool:
        swapped = self._at(key).swap(previous, content)
        return super().swap(key, previous, content) if swapped is None else swapped

    def read(self, key: str) -> bytes:
        return self._at(key).read()

    def read_into(self, key: str, offset: int, *targets: memoryview) -> int:
        service, wanted, done = self._at(key), sum(map(len, targets)), 0
        # A server may send less than it was asked for, so only an empty answer is the end.
        while done < wanted and (
            part := service.read_range(offset + done, offset + min(wanted, done + PART_BYTES))
        ):
            done += scatter(part, _after(targets, done))
        return done

    def open(self) -> IO[bytes]:
        if (stat := self.stat()) is None:
            raise FileNotFoundError(errno.ENOENT, "No such object", str(self))
        return io.BufferedReader(_Ranges(self, stat.size), READ_AHEAD)

    def names(self) -> list[str]:
        return [name for name in self._at().names() if name != WORK]

    def remove(self, prefix: str = "") -> None:
        service = self._at(prefix)
        service.delete(list(service.objects()))

    def size(self) -> int:
        return sum(stat.size for _, stat in self.files())

    def hand_over(self, target: Store) -> None:
        service, destination = self._at(), self._kind(target.location).path
        sizes = {path: stat.size for path, stat in service.objects().items() if path[-1] != "/"}
        targets = [destination + path.removeprefix(service.path) for path in sizes]
        with ThreadPoolExecutor(COPIES_AT_ONCE) as pool:
            list(pool.map(service.copy_of_size, sizes.values(), sizes, targets))


def _after(targets: Iterable[memoryview], count: int) -> Iterator[memoryview]:
    for target in targets:
        yield target[count:]
        count = max(0, count - len(target))


@contextmanager
def _without_collection() -> Iterator[None]:
    """h5py reads under its lock, for which the network's thread would wait to free its objects."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class _Ranges(io.RawIOBase):
    def __init__(self, store: RemoteStore, size: int) -> None:
        self.store, self.size, self.position = store, size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + (0, self.position, self.size)[whence]
        if position < 0:
            raise OSError(errno.EINVAL, "Cannot seek before the start")
        self.position = position
        return position

    def readinto(self, buffer: Any) -> int:
        target = memoryview(buffer).cast("B")[: max(0, self.size - self.position)]
        with _without_collection():
            count = self.store.read_into("", self.position, target)
        self.position += count
        return count

    def readall(self) -> bytes:
        rest = bytearray(max(0, self.size - self.position))
        return bytes(memoryview(rest)[: self.readinto(rest)])
