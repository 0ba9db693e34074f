"""Writing a file for a person: whole or not at all, and only over one that snugfit wrote."""

import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from snugfit_storage.errors import SnugfitError
from snugfit_storage.store import LocalStore, Store, open_store
from snugfit_storage.store.local import PARTIAL, flush_to_drive, partial_of, temporary_root
from snugfit_storage.store.locks import try_lock

PIECE = 2**20


@contextmanager
def replacing(
    file: str | os.PathLike[str], kind: str, is_ours: Callable[[IO[bytes]], bool]
) -> Iterator[IO[bytes]]:
    """An open file that takes the place of `file` once the block has ended well."""
    place = open_store(file)
    foreign = SnugfitError(
        f"{place} exists, and is not {kind} as snugfit wrote it. It may hold labels or data that "
        "would be lost. Choose another name, or delete it."
    )
    try:
        found = place.stat()
        if found and found.size and not _recognised(place, is_ours):
            raise foreign
        if isinstance(place, LocalStore) and found is None and place.path.exists():
            raise SnugfitError(f"Cannot write {place}: it is not a file. Choose another name.")
        with _local(place.path) if isinstance(place, LocalStore) else _uploaded(place) as draft:
            yield draft
            # Somebody may have saved the file meanwhile.
            if place.stat() not in (found, None) and not _recognised(place, is_ours):
                raise foreign
    except OSError as error:
        raise SnugfitError(
            f"Cannot write {place}: {error.strerror or type(error).__name__}. "
            "Close it if it is open, or choose another place."
        ) from error


def _recognised(place: Store, is_ours: Callable[[IO[bytes]], bool]) -> bool:
    with place.open() as file:
        try:
            return is_ours(file)
        except SnugfitError:
            raise
        except Exception:  # the readers of the formats share no class for what they cannot parse
            return False


@contextmanager
def _local(path: Path) -> Iterator[IO[bytes]]:
    final = path.resolve()  # a link stays a link
    final.parent.mkdir(parents=True, exist_ok=True)
    _remove_abandoned(final)
    partial, mode = partial_of(final), 0o600 if final.exists() else 0o666
    try:
        with open(partial, "x+b", opener=lambda name, how: os.open(name, how, mode)) as draft:
            if os.name == "posix":  # Windows itself keeps an open file from being deleted
                try_lock(draft.fileno())
            yield draft
            draft.flush()
            flush_to_drive(draft.fileno())
        if final.exists():
            _copy_access(final, partial)
        partial.replace(final)
    finally:
        partial.unlink(missing_ok=True)


def _copy_access(old: Path, new: Path) -> None:
    status = old.stat()
    if hasattr(os, "chown"):
        for owner, group in ((-1, status.st_gid), (status.st_uid, -1)):
            with suppress(OSError):  # not ours to give
                os.chown(new, owner, group)
    with suppress(PermissionError):  # a file system without modes
        shutil.copystat(old, new)  # on Linux, with the access control list
        if new.stat().st_gid != status.st_gid:  # another group must not gain that one's rights
            new.chmod(status.st_mode & 0o707 | (status.st_mode & 0o007) << 3)
        os.utime(new)


def _remove_abandoned(final: Path) -> None:
    """The drafts of killed writers. One that lives holds a lock on its own."""
    with suppress(PermissionError):  # a folder to drop files in may not be listed
        for path in final.parent.iterdir():
            if (name := PARTIAL.fullmatch(path.name)) and name[1] == final.name:
                with suppress(OSError):
                    with path.open("r+b") as draft:
                        abandoned = try_lock(draft.fileno())
                    if abandoned:
                        path.unlink()


@contextmanager
def _uploaded(place: Store) -> Iterator[IO[bytes]]:
    with tempfile.TemporaryFile(dir=temporary_root().path) as draft:  # private, and never left
        yield draft
        draft.seek(0)
        place.write("", iter(lambda: draft.read(PIECE), b""))
