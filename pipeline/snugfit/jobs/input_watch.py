"""Noticing that an input is replaced while a job reads it."""

from collections.abc import Iterator
from contextlib import contextmanager

from snugfit_storage.errors import ChangedError, InterruptedJobError, SnugfitError
from snugfit_storage.inputs.source import Input
from snugfit_storage.store import open_store


class InputWatch:
    def __init__(self, found: Input) -> None:
        self.found = found
        # Only a stored input can change behind the caller's back.
        self.state = self._state() if found.location else None

    def _state(self) -> tuple[str, int]:
        location = self.found.location or ""
        # Of a folder, only the member that is read: others may be written beside it.
        place = open_store(location)
        member = self.found.name.removeprefix(f"{place}/")
        if member != self.found.name and (place / member).names():
            place /= member
        return self.found.fingerprint(), sum(map(hash, place.files()))

    def has_changed(self) -> bool:
        try:
            return self.state is not None and self._state() != self.state
        except InterruptedJobError:
            raise
        except FileNotFoundError, SnugfitError:
            return True

    def confirm(self) -> None:
        if self.has_changed():
            raise ChangedError(
                f"{self.found.name} changed while it was being read. Run the command again once "
                "nothing writes to it, or on a copy."
            )

    @contextmanager
    def reading(self) -> Iterator[None]:
        try:
            yield
        except InterruptedJobError, ChangedError:
            raise
        except Exception:
            self.confirm()  # a file that is rewritten under its reader seems damaged
            raise
        self.confirm()
