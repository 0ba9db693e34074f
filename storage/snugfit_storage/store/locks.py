"""One live job for each output. A dead job's claim lapses by itself."""

import errno
import json
import os
import socket
import sys
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil

from snugfit_storage.errors import SnugfitError, UnavailableError
from snugfit_storage.store.base import MemoryStore, Store
from snugfit_storage.store.local import LocalStore

LOCK = "lock"
HEARTBEAT_SECONDS = 3.0
LEASE_SECONDS = 30.0
POLL_SECONDS = 0.05
NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.ENOTSUP, errno.EOPNOTSUPP)

Confirm = Callable[[], None]


class BusyError(SnugfitError):
    """Another job holds the claim."""


def busy(subject: str) -> BusyError:
    return BusyError(
        f"Another snugfit job is writing {subject}. Wait for it to end, or choose another output."
    )


@contextmanager
def exclusive(folder: Store, subject: str, wait: float = 0) -> Iterator[Confirm]:
    """Hold the claim kept in `folder`, or refuse in the name of `subject`.

    It gives a call that fails if the claim has lapsed, for use before a step that cannot be undone.
    """
    give_up = time.monotonic() + wait
    with ExitStack() as stack:
        while (confirm := _claim(folder, subject, stack)) is None:
            if time.monotonic() >= give_up:
                raise busy(subject)
            time.sleep(POLL_SECONDS)
        yield confirm


def _claim(folder: Store, subject: str, stack: ExitStack) -> Confirm | None:
    if isinstance(folder, MemoryStore):
        return lambda: None
    if isinstance(folder, LocalStore):
        locked = _lock_file(folder.path, stack)
        if locked is not None:
            return (lambda: None) if locked else None
        stack.callback(_remove_if_empty, folder.path)
    lease = _Lease(folder, subject)
    if not lease.take():
        return None
    stack.callback(lease.release)
    return lease.confirm


def try_lock(descriptor: int) -> bool | None:
    """Lock an open file until it is closed. None where its file system has no locks."""
    try:
        if sys.platform == "win32":
            import msvcrt

            msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
        else:
            import fcntl

            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError, PermissionError:
        return False
    except OSError as error:
        if error.errno in NO_LOCKS:
            return None
        raise
    return True


def _lock_file(folder: Path, stack: ExitStack) -> bool | None:
    """A holder unlinks the file before it lets go, so a lock counts only on the file in place."""
    path = folder / LOCK
    while True:
        with ExitStack() as attempt, suppress(FileNotFoundError, FileExistsError):
            folder.mkdir(parents=True, exist_ok=True)
            descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
            if os.name != "posix":  # Windows deletes a file only if nobody has it open
                attempt.callback(_unlink_lock, path)
            attempt.callback(os.close, descriptor)
            if not (locked := try_lock(descriptor)):
                return locked
            if os.path.samestat(os.fstat(descriptor), path.stat()):
                if os.name == "posix":
                    attempt.callback(_unlink_lock, path)
                stack.callback(_remove_if_empty, folder)
                stack.push(attempt.pop_all())
                return True
            continue
        if folder.is_symlink() or folder.is_file() or path.is_symlink():
            raise SnugfitError(f"{folder} is in the way of the work folder. Move it.")


def _unlink_lock(path: Path) -> None:
    with suppress(OSError):
        path.unlink()


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()


class _Lease:
    """Where there are no locks, the holder proves that it lives by rewriting its claim."""

    def __init__(self, folder: Store, subject: str) -> None:
        self.folder, self.subject, self.token = folder, subject, uuid.uuid4().hex
        self.released, self.writing = threading.Event(), threading.Lock()
        self.heart = threading.Thread(target=self._beat, daemon=True)

    def take(self) -> bool:
        held = self.folder.read_if_there(LOCK)
        if may_live(held):
            # Clocks differ between hosts, so watch for a beat. Looks are counted and not seconds,
            # since the holder cannot beat while the store is away.
            for _ in range(round(4 * LEASE_SECONDS / HEARTBEAT_SECONDS)):
                time.sleep(HEARTBEAT_SECONDS / 4)
                if (seen := self.folder.read_if_there(LOCK)) is None:
                    held = None
                    break
                if seen != held:
                    return False
        if not self.folder.swap(LOCK, held, self._claim()):
            return False
        self.heart.start()
        return True

    def confirm(self) -> None:
        if not self._renew():
            raise BusyError(
                f"Another snugfit job took over {self.subject} while this one was stalled. "
                "Wait for it to end."
            )

    def release(self) -> None:
        self.released.set()
        self.heart.join()
        with suppress(OSError, UnavailableError):  # then it lapses
            if self._is_ours(self.folder.read_if_there(LOCK)):
                self.folder.remove(LOCK)

    def _claim(self) -> bytes:
        claim = {"token": self.token, "beat": time.time(), **this_process()}
        return json.dumps(claim).encode()

    def _is_ours(self, held: bytes | None) -> bool:
        return held is not None and self.token.encode() in held

    def _renew(self) -> bool:
        with self.writing:
            # A beat that timed out may land at any moment, so a failed swap proves nothing.
            while self._is_ours(held := self.folder.read_if_there(LOCK)):
                if self.folder.swap(LOCK, held, self._claim()):
                    return True
            return False

    def _beat(self) -> None:
        while not self.released.wait(HEARTBEAT_SECONDS):
            with suppress(OSError, SnugfitError):  # the store may be back for the next
                if not self._renew():
                    return


def this_process() -> dict[str, str | int]:
    """Containers may share a host's name, and do not see each other's processes."""
    host = socket.gethostname()
    with suppress(OSError):
        host += f" {Path('/proc/self/ns/pid').readlink()}"
    return {"host": host, "pid": os.getpid()}


def may_live(held: bytes | None) -> bool:
    """Of a claim in JSON that holds `this_process`. Only on its own host can one tell."""
    try:
        claim = json.loads(held or b"")
        if claim["host"] != this_process()["host"]:
            return True
        return psutil.Process(claim["pid"]).status() != psutil.STATUS_ZOMBIE
    except psutil.AccessDenied:
        return True
    except psutil.NoSuchProcess, ValueError, KeyError, TypeError:
        return False
