"""One URL on any fsspec file system. S3 and HTTP refine what fsspec does too loosely."""

import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any

from snugfit_storage.errors import SnugfitError, import_extra
from snugfit_storage.safe_text import without_credentials
from snugfit_storage.store.base import Buffer, Stat
from snugfit_storage.store.outages import patiently

PART_BYTES = 8 * 2**20
PARTS_OF_ONE_SIZE = 2000  # S3 takes 10,000 parts, so the later ones are larger
VERSION_FIELDS = ("ETag", "etag", "mtime", "LastModified", "created")


class Service:
    """Each method makes its requests patiently, and takes no key for a pattern."""

    def __init__(self, url: str) -> None:
        self.url = url
        self.filesystem, self.path = _filesystem_of(url)

    def ask[Answer](
        self, request: Callable[..., Answer], *arguments: Any, **options: Any
    ) -> Answer:
        return patiently(self.url, lambda: request(*arguments, **options))

    def connect(self) -> None:
        """Build the client, without a request to the store."""

    def stat(self) -> Stat | None:
        try:
            info = self.ask(self.filesystem.info, self.path)  # isfile would hide a failure
        except FileNotFoundError:
            return None
        return _stat_of(info) if info["type"] == "file" else None

    def read(self) -> bytes:
        return self.ask(self.filesystem.cat_file, self.path)

    def read_range(self, start: int, stop: int) -> bytes:
        """Fewer bytes where the object ends first."""
        return self.ask(self.filesystem.cat_file, self.path, start=start, end=stop)

    def names(self) -> list[str]:
        try:
            entries = self.ask(self.filesystem.ls, self.path, detail=False)
        except FileNotFoundError:
            return []
        paths = {entry.rstrip("/") for entry in entries} - {self.path}
        return [path.rpartition("/")[2] for path in paths]

    def objects(self) -> dict[str, Stat]:
        """This object, or all below it, by path."""
        found = self.ask(self.filesystem.find, self.path, detail=True)
        return {path: _stat_of(info) for path, info in sorted(found.items())}

    def write(self, buffers: Iterable[Buffer]) -> None:
        parts = _parts(buffers)
        first = next(parts)
        if len(first) < PART_BYTES:
            self.ask(self.filesystem.pipe_file, self.path, bytes(first))
        else:
            parts, first = chain(iter([first]), parts), bytearray()
            self.write_parts(parts)

    def write_parts(self, parts: Iterator[bytearray]) -> None:
        # Under another name, since fsspec commits a file that an exception closes.
        partial = f"{self.path}.{uuid.uuid4().hex}.partial"
        try:
            with self.ask(self.filesystem.open, partial, "wb", block_size=PART_BYTES) as file:
                for part in parts:
                    file.write(part)
            self.copy(partial, self.path)
        finally:
            self.delete([partial])

    def copy(self, source: str, target: str) -> None:
        self.ask(self.filesystem.cp_file, source, target)

    def copy_of_size(self, size: int, source: str, target: str) -> None:
        self.copy(source, target)

    def delete(self, paths: Sequence[str]) -> None:
        for path in paths:
            with suppress(FileNotFoundError):
                self.ask(self.filesystem.rm_file, path)

    def swap(self, previous: bytes | None, content: bytes) -> bool | None:
        """As `Store.swap`, in one step. None where the service has no such write."""
        return None


def _stat_of(info: dict[str, Any]) -> Stat:
    version = next((info[field] for field in VERSION_FIELDS if info.get(field)), None)
    return Stat(info["size"], str(version))


def _parts(buffers: Iterable[Buffer]) -> Iterator[bytearray]:
    """The bytes in parts of a good size to send. The last is short, or empty."""
    part, count, size = bytearray(), 0, PART_BYTES
    for buffer in buffers:
        view = memoryview(buffer)
        rest = view.cast("B") if view.nbytes else memoryview(b"")
        while rest:
            room = size - len(part)
            part += rest[:room]
            rest = rest[room:]
            if len(part) == size:
                yield part
                part, count = bytearray(), count + 1
                size = PART_BYTES << count // PARTS_OF_ONE_SIZE
    yield part


def _filesystem_of(url: str) -> tuple[Any, str]:
    """The fsspec file system of a URL, and the path inside it."""
    import fsspec

    # Other processes write to the same places, so a cached listing would be wrong.
    options: dict[str, Any] = {"use_listings_cache": False}
    if is_s3 := url.startswith(("s3://", "s3a://")):
        import_extra("s3fs", "s3", "An s3:// address")
        if without_credentials(url).split("/")[2] != url.split("/")[2]:
            raise SnugfitError(
                f"The address of {url} holds credentials, which S3 does not take that way. "
                "Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY instead."
            )
        options["max_concurrency"] = 1  # or each read first asks for the object's size
        # Retries within retries would wait half an hour for a server that hangs.
        configured = fsspec.config.conf.get("s3", {}).get("config_kwargs", {})
        options["config_kwargs"] = {"retries": {"total_max_attempts": 1}} | configured
    elif url.startswith(("http://", "https://")):
        import_extra("aiohttp", "s3", "An http:// address")

    def resolve() -> tuple[Any, str]:
        try:
            return fsspec.core.url_to_fs(url, **options)
        except ImportError as error:
            raise SnugfitError(f"Cannot open {url} ({error}). Install that package.") from None

    filesystem, path = resolve() if is_s3 or url.startswith("http") else patiently(url, resolve)
    if is_s3:
        filesystem.retries = 1
    return filesystem, path
