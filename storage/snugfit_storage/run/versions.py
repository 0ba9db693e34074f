"""Readers take no lock. They look again after reading, and so see one version or get an error."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from snugfit_storage.errors import ChangedError, InterruptedJobError
from snugfit_storage.run.publishing import overlap, read_attributes, stored_attributes
from snugfit_storage.store import Store
from snugfit_storage.store.rowarray import METADATA, RowArray


class Version:
    """Calling it fails once the run, or the one member that is named, has begun to be replaced."""

    def __init__(self, run: Store, attributes: Mapping[str, Any], member: str = "") -> None:
        self.run, self.member, self.seen = run, member, 0
        self.mark = self._mark(attributes)

    def _mark(self, attributes: Mapping[str, Any]) -> Any:
        if not self.member:
            return attributes.get("revision")
        written = attributes.get("written", {})
        by = {path: revision for path, revision in written.items() if overlap(path, self.member)}
        return attributes.get("model_id"), by

    def __call__(self) -> None:
        content = hash(self.run.read_if_there(METADATA))  # far quicker than parsing it
        if content != self.seen and self._mark(stored_attributes(self.run) or {}) != self.mark:
            raise ChangedError(
                f"{self.run} was given new results while it was being read. Read it again."
            )
        self.seen = content


def open_member(run: Store, member: str) -> RowArray:
    """An array of a run, whose reads fail once it has been replaced."""
    return RowArray.open(run / member, Version(run, read_attributes(run), member))


@contextmanager
def one_version(run: Store) -> Iterator[Callable[[], None]]:
    """All that the block reads of the run is of one version. The call given checks that early."""
    confirm = Version(run, read_attributes(run))
    try:
        yield confirm
    except InterruptedJobError:
        raise
    except Exception:
        confirm()  # parts of two versions fail to fit each other in any number of ways
        raise
    confirm()
