"""What the readers of stored inputs share."""

import hashlib
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from snugfit_storage.errors import SnugfitError
from snugfit_storage.store import Store


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def running_digest(parts: Iterable[object]) -> str:
    running = hashlib.sha256()
    for part in parts:
        running.update(repr(part).encode())
    return running.hexdigest()


def stamp(store: Store) -> str:
    """A digest that changes when any file at or below the store's root does."""
    return digest(str(store), running_digest(store.files()))


def natural_order(name: str) -> list[int | str]:
    """A sort key that puts part.2 before part.10."""
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d+)", name))]


@contextmanager
def reading(name: object) -> Iterator[None]:
    """Report a library's failure to read as a fault of the named input.

    The readers and their codecs share no exception class, so all are caught.
    """
    try:
        yield
    except SnugfitError, MemoryError:
        raise
    except Exception as error:
        cause = str(SnugfitError(str(error).partition("\n")[0] or type(error).__name__))[:200]
        remedy = "If it is truncated or damaged, copy or write it again."
        remedy = "Check its permissions." if isinstance(error, PermissionError) else remedy
        # A traceback prints the cause, which may quote a secret in a URL.
        shown = None if "://" in str(name) else error
        raise SnugfitError(f"Cannot read {name}: {cause.rstrip('.')}. {remedy}") from shown
