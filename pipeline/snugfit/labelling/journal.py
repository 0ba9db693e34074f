"""Answers wait in the run, one small file each, until the model has learnt them.

A file is deleted only after the run holds its answer, and learning an answer twice does no harm.
So a kill at any moment loses nothing.
"""

import json
import uuid
from collections.abc import Sequence
from contextlib import suppress
from typing import Literal, NamedTuple

from snugfit_storage.errors import ChangedError
from snugfit_storage.run.publishing import stored_attributes
from snugfit_storage.store import Store
from snugfit_storage.store.rowarray import METADATA, read_metadata, write_group

FOLDER = "answers"

Ledger = Literal["labels", "audit", "skipped"]


class Answer(NamedTuple):
    ledger: Ledger
    row: int
    name: str | None  # None takes the row out of the ledger


class Journal:
    """Of one fit, since row numbers may mean something else in another."""

    def __init__(self, run: Store, model_id: str) -> None:
        self.run, self.folder, self.model_id = run, run / FOLDER, model_id

    def begin(self, memory: int | None) -> None:
        write_group(self.folder, {"memory": memory})
        (self.folder / METADATA).sync()

    @property
    def memory(self) -> int | None:
        """The budget that the answers were given under, for whoever learns them later."""
        return read_metadata(self.folder)["attributes"].get("memory")

    def keys(self) -> list[str]:
        """Oldest first."""
        ending = f"-{self.model_id}.json"
        return sorted(
            key for key in self.folder.names() if key.endswith(ending) and key[:9].isdecimal()
        )

    def revision(self) -> str:
        """Of the run, which must still be this fit. It does not wait for a job that publishes."""
        attributes = stored_attributes(self.run) or {}
        if attributes.get("model_id") != self.model_id:
            raise ChangedError(f"{self.run} has been moved or fitted again. Call label() again.")
        return attributes["revision"]

    def save(self, answer: Answer) -> None:
        """It returns once the answer has been flushed to the drive."""
        self.revision()
        number = max((int(key[:9]) for key in self.keys()), default=0) + 1  # clocks may go back
        key = f"{number:09d}-{uuid.uuid4().hex[:8]}-{self.model_id}.json"
        self.folder.write(key, [json.dumps(answer._asdict()).encode()])
        with suppress(FileNotFoundError):  # learnt already
            (self.folder / key).sync()

    def latest(self, keys: Sequence[str]) -> list[Answer]:
        """The last word on each row of each ledger."""
        found: dict[tuple[Ledger, int], Answer] = {}
        for key in reversed(keys):
            if (content := self.folder.read_if_there(key)) is None:
                break  # another process has learnt it, and all before it
            with suppress(ValueError):  # cut short by a power cut, and never confirmed
                answer = Answer(**json.loads(content))
                found.setdefault((answer.ledger, answer.row), answer)
        return list(found.values())

    def forget(self, keys: Sequence[str]) -> None:
        for key in keys:  # oldest first, or a crash could leave an answer without its undo
            self.folder.remove(key)
        with suppress(FileNotFoundError):
            (self.folder / METADATA).sync()  # and with it the folder
