"""A zip file as a read-only store, so that what is inside is read as it would be outside."""

import copy
import weakref
import zipfile
from collections.abc import Iterator
from functools import lru_cache
from typing import IO

from snugfit_storage.inputs.source import PIECE
from snugfit_storage.store import MemoryStore, Stat, Store


class Archive(MemoryStore):
    """Members are streams: reads are cheap only in order, from one thread."""

    def __init__(self, store: Store) -> None:
        self.zip = zipfile.ZipFile(file := store.open())
        weakref.finalize(self.zip, file.close)
        infos = (i for i in self.zip.infolist() if not i.is_dir() and "__MACOSX" not in i.filename)
        self.members = {f"{store}/{info.filename}": info for info in infos}
        self.stream = lru_cache(4)(self.zip.open)  # each goes on from where it was last read
        super().__init__(dict.fromkeys(self.members, b""), str(store))

    def __str__(self) -> str:
        return self.location

    def _at(self, location: str) -> Archive:
        other = copy.copy(self)
        other.location = location.rstrip("/")
        return other

    def __truediv__(self, prefix: str) -> Archive:
        return self._at(f"{self.location}/{prefix}")

    def parent_and_name(self) -> tuple[Archive, str]:
        parent, _, name = self.location.rpartition("/")
        return self._at(parent), name

    def stat(self) -> Stat | None:
        info = self.members.get(self.location)
        return Stat(info.file_size, info.CRC) if info else None

    def files(self) -> Iterator[tuple[str, Stat]]:
        for key in sorted(self._below()):
            info = self.members[self.location + key]
            yield key[1:], Stat(info.file_size, info.CRC)

    def open(self) -> IO[bytes]:
        if self.location not in self.members:
            raise FileNotFoundError(self.location)
        return self.zip.open(self.members[self.location])

    def read(self, key: str) -> bytes:
        with (self / key).open() as file:
            return file.read()

    def read_into(self, key: str, offset: int, *targets: memoryview) -> int:
        if (info := self.members.get((self / key).location)) is None:
            raise FileNotFoundError(key)
        (stream := self.stream(info)).seek(offset)
        parts = (t[at : at + PIECE] for t in targets for at in range(0, len(t), PIECE))
        return sum(map(stream.readinto, parts))  # type: ignore[attr-defined]
