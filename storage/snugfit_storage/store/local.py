"""A store in a folder."""

import errno
import os
import re
import shutil
import stat
import sys
import tempfile
import time
import uuid
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import IO

from snugfit_storage.store.base import WORK, Buffer, Stat, Store

ABSENT = (FileNotFoundError, NotADirectoryError)
PARTIAL = re.compile(r"(.*)\.[0-9a-f]{32}\.partial")  # a file that is being written, or was
MOUNTS = Path("/proc/self/mountinfo")
REMOVAL_TRIES = 5


class LocalStore(Store):
    def __init__(self, path: str | os.PathLike[str], owner: object = None) -> None:
        # Absolute, so that it means the same on a worker with another working folder.
        self.path = Path(path).expanduser().absolute()
        self.location = str(self.path)
        self.owner = owner

    def __truediv__(self, prefix: str) -> LocalStore:
        return LocalStore(self.path / prefix, self.owner)

    def parent_and_name(self) -> tuple[LocalStore, str]:
        return LocalStore(self.path.parent, self.owner), self.path.name

    def sibling(self, suffix: str) -> LocalStore:
        real = self.path.resolve()
        beside, inside = Path(f"{real}{suffix}"), real / suffix
        # Work that was begun inside stays there for those to whom this is no mount point.
        if real.is_dir() and (inside.is_dir() or _stands_alone(real, beside)):
            return LocalStore(inside, self.owner)
        return LocalStore(beside, self.owner)

    def stat(self) -> Stat | None:
        try:
            status = self.path.stat()
        except ABSENT:
            return None
        return Stat(status.st_size, status.st_mtime_ns) if stat.S_ISREG(status.st_mode) else None

    def write(self, key: str, buffers: Iterable[Buffer]) -> None:
        final = self.path / key
        if not final.parent.is_dir():
            final.parent.mkdir(parents=True, exist_ok=True)
        partial = partial_of(final)
        try:
            with partial.open("wb") as file:
                file.writelines(buffers)
            partial.replace(final)
        except BaseException:
            partial.unlink(missing_ok=True)
            raise

    def sync(self) -> None:
        if not self.path.exists():
            return
        for path in (*self.path.rglob("*"), self.path, self.path.parent):
            if os.name == "posix" or path.is_file():  # Windows cannot open a folder
                descriptor = os.open(path, os.O_RDONLY if os.name == "posix" else os.O_RDWR)
                try:
                    flush_to_drive(descriptor)
                finally:
                    os.close(descriptor)

    def read(self, key: str) -> bytes:
        with open(f"{self.location}/{key}", "rb", buffering=0) as file:  # noqa: PTH123
            return file.readall()

    def read_into(self, key: str, offset: int, *targets: memoryview) -> int:
        with open(f"{self.location}/{key}", "rb") as file:  # noqa: PTH123 - Path is 3x slower
            file.seek(offset)
            return sum(file.readinto(target) for target in targets)

    def open(self) -> IO[bytes]:
        return self.path.open("rb")

    def names(self) -> list[str]:
        try:
            return [entry.name for entry in self.path.iterdir() if entry.name != WORK]
        except ABSENT:
            return []

    def remove(self, prefix: str = "") -> None:
        path = self.path / prefix
        if path.is_symlink() or not path.is_dir():
            with suppress(*ABSENT):
                path.unlink()
            return
        # A task that was cancelled may still be writing here, or another process deleting.
        for attempt in range(REMOVAL_TRIES):
            shutil.rmtree(path, ignore_errors=True)
            if not path.exists():
                return
            time.sleep(0.05 * attempt)
        shutil.rmtree(path)

    def size(self) -> int:
        return _folder_size(self.location)

    def hand_over(self, target: Store) -> None:
        destination = Path(target.location)
        destination.parent.mkdir(parents=True, exist_ok=True)
        try:
            self.path.replace(destination)
        except OSError as error:
            if error.errno != errno.EXDEV:
                raise
            self._copy_to(target)
            gone = LocalStore(self.path.rename(partial_of(self.path)))
            gone.remove()

    def add_to(self, target: Store) -> None:
        for name in self.names():
            if not PARTIAL.fullmatch(name):
                (self / name).hand_over(target / name)

    def _copy_to(self, target: Store) -> None:
        for key, _ in self.files():
            with (self / key).open() as file:
                target.write(key, iter(lambda: file.read(2**20), b""))
        target.sync()


def partial_of(path: Path) -> Path:
    return path.with_name(f"{path.name}.{uuid.uuid4().hex}.partial")


def flush_to_drive(descriptor: int) -> None:
    if sys.platform == "darwin":  # where fsync stops at the drive's cache
        import fcntl

        with suppress(OSError):
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            return
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # some network file systems cannot
            raise


def temporary_root() -> LocalStore:
    """/tmp may be memory, which /var/tmp is not."""
    on_disk = "TMPDIR" not in os.environ and os.access("/var/tmp", os.W_OK)
    return LocalStore("/var/tmp" if on_disk else tempfile.gettempdir())


def _stands_alone(folder: Path, beside: Path) -> bool:
    """Whether nothing could be made beside the folder and then renamed into it."""
    if beside.exists():
        return False
    if not os.access(folder.parent, os.W_OK):
        return True
    if not MOUNTS.exists():
        return os.path.ismount(folder)
    # A bind mount may be of the same device as its parent, so only the list tells.
    spelled = re.sub(rb"[ \t\n\\]", lambda found: b"\\%03o" % ord(found[0]), bytes(folder))
    return any(line.split(b" ")[4] == spelled for line in MOUNTS.read_bytes().splitlines())


def _folder_size(path: str) -> int:
    total = 0
    with suppress(*ABSENT), os.scandir(path) as entries:
        for entry in entries:
            with suppress(*ABSENT):  # tasks rename and delete meanwhile
                is_folder = entry.is_dir(follow_symlinks=False)
                total += _folder_size(entry.path) if is_folder else entry.stat().st_size
    return total
