"""What every store offers, and the simplest of them, which is in memory."""

import copy
import io
import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from typing import IO, Any, NamedTuple

from snugfit_storage.safe_text import without_credentials

Buffer = Any  # bytes or a C-contiguous array

WORK = ".work"
SETTLING_SECONDS = 0.1


class Stat(NamedTuple):
    size: int
    version: Any  # changes when the object is written again


class Store(ABC):
    """Keys are '/'-separated.

    Reading an absent key raises FileNotFoundError. No other failure does, or looks like absence.
    """

    location: str
    owner: object = None  # a temporary place lasts while any store in it holds its owner

    def kept_by(self, owner: object) -> Store:
        kept = copy.copy(self)
        kept.owner = owner
        return kept

    def in_memory(self) -> MemoryStore:
        """A copy of everything below the root."""
        copied = MemoryStore()
        for key, _ in self.files():
            copied.write(key, [self.read(key)])
        return copied

    def is_object(self) -> bool:
        """Whether the root is itself a file."""
        return self.stat() is not None

    def files(self) -> Iterator[tuple[str, Stat]]:
        """Each object below the root, in a fixed order. A root that is a file has the key ""."""
        if (own := self.stat()) is not None:
            yield "", own
            return
        for name in sorted(self.names()):
            for key, stat in (self / name).files():
                yield f"{name}/{key}".rstrip("/"), stat

    def read_if_there(self, key: str) -> bytes | None:
        try:
            return self.read(key)
        except FileNotFoundError, NotADirectoryError:
            return None

    def swap(self, key: str, previous: bytes | None, content: bytes) -> bool:
        """Write a small object if it still holds `previous`, or is absent. Whether that was so."""
        if self.read_if_there(key) != previous:
            return False
        self.write(key, [content])
        time.sleep(SETTLING_SECONDS)  # of two that write at once, the later wins
        return self.read_if_there(key) == content

    def sync(self) -> None:  # noqa: B027 - only a file system holds writes back
        """Wait until what was written here would survive a power cut."""

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "owner"}

    def __str__(self) -> str:
        return without_credentials(self.location)

    @abstractmethod
    def __truediv__(self, prefix: str) -> Store: ...

    @abstractmethod
    def parent_and_name(self) -> tuple[Store, str]: ...

    @abstractmethod
    def write(self, key: str, buffers: Iterable[Buffer]) -> None: ...

    @abstractmethod
    def read(self, key: str) -> bytes: ...

    @abstractmethod
    def read_into(self, key: str, offset: int, *targets: memoryview) -> int:
        """Fill the byte views in turn from `offset` on, and return the count of bytes read."""

    @abstractmethod
    def open(self) -> IO[bytes]:
        """The root, which is a file, to read and seek in."""

    @abstractmethod
    def stat(self) -> Stat | None:
        """Of the root, if it is a file."""

    @abstractmethod
    def names(self) -> list[str]:
        """What stands directly below this store's root, but for its own `WORK` folder."""

    @abstractmethod
    def remove(self, prefix: str = "") -> None:
        """Delete a key or all below a prefix, if there is any. What cannot go is an error."""

    @abstractmethod
    def sibling(self, suffix: str) -> Store:
        """The place beside this one whose name has `suffix` added.

        Nothing can stand beside a bucket or a mount point, so there it is `suffix`, inside.
        """

    @abstractmethod
    def size(self) -> int:
        """Bytes of everything below the root."""

    @abstractmethod
    def hand_over(self, target: Store) -> None:
        """Bring everything to a place of the same kind, which is empty or a file to be replaced.

        Even after a crash, this place is either whole or gone.
        """

    def add_to(self, target: Store) -> None:
        """Bring the files here to a place that keeps its others. Safe to repeat after a crash."""
        self.hand_over(target)


class MemoryStore(Store):
    """For work that fits the budget and is too short to be worth resuming."""

    def __init__(self, objects: dict[str, bytes] | None = None, location: str = "memory") -> None:
        self.objects = {} if objects is None else objects
        self.location = location

    def __str__(self) -> str:
        return "The temporary run"

    def __truediv__(self, prefix: str) -> MemoryStore:
        return MemoryStore(self.objects, f"{self.location}/{prefix}")

    def parent_and_name(self) -> tuple[MemoryStore, str]:
        parent, _, name = self.location.rpartition("/")
        return MemoryStore(self.objects, parent), name

    def sibling(self, suffix: str) -> MemoryStore:
        return MemoryStore(self.objects, self.location + suffix)

    def stat(self) -> Stat | None:
        content = self.objects.get(self.location)
        return None if content is None else Stat(len(content), hash(content))

    def open(self) -> IO[bytes]:
        parent, name = self.parent_and_name()
        return io.BytesIO(parent.read(name))

    def write(self, key: str, buffers: Iterable[Buffer]) -> None:
        self.objects[f"{self.location}/{key}"] = b"".join(buffers)

    def read(self, key: str) -> bytes:
        try:
            return self.objects[f"{self.location}/{key}"]
        except KeyError:
            raise FileNotFoundError(key) from None

    def read_into(self, key: str, offset: int, *targets: memoryview) -> int:
        return scatter(memoryview(self.read(key))[offset:], targets)

    def names(self) -> list[str]:
        return list({key[1:].partition("/")[0] for key in self._below() if key})

    def remove(self, prefix: str = "") -> None:
        place = self / prefix if prefix else self
        for key in place._below():
            del self.objects[place.location + key]

    def size(self) -> int:
        return sum(len(self.objects[self.location + key]) for key in self._below())

    def hand_over(self, target: Store) -> None:
        for key in self._below():
            self.objects[target.location + key] = self.objects.pop(self.location + key)

    def _below(self) -> list[str]:
        root = f"{self.location}/"
        keys = [key for key in list(self.objects) if key.startswith(root) or key == self.location]
        return [key.removeprefix(self.location) for key in keys]


def scatter(content: bytes | memoryview, targets: Iterable[memoryview]) -> int:
    done = 0
    for target in targets:
        part = memoryview(content)[done : done + len(target)]
        target[: len(part)] = part
        done += len(part)
    return done
