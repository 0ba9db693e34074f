"""The work folder beside a run: its lock, its unfinished attempt, and that attempt's scratch."""

import errno
import hashlib
import json
import os
import re
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from snugfit.execution.engine import Engine, Span, spans
from snugfit.jobs.input_watch import InputWatch
from snugfit.jobs.job import Job
from snugfit.jobs.kept_labels import no_more_open_than, rescue_before_replacing, save_dropped
from snugfit.jobs.temporary import make_private
from snugfit.version import __version__
from snugfit_storage.errors import ChangedError, DamagedError, InterruptedJobError, SnugfitError
from snugfit_storage.inputs.source import Input
from snugfit_storage.run.publishing import (
    SOME_FILES,
    arrays_below,
    finish_publishing,
    held_after,
    is_litter,
    publish,
    refuse_occupied,
    stored_attributes,
    work_folder,
    writing,
)
from snugfit_storage.run.rescue import Rescued
from snugfit_storage.run.schema import IDS, MEMBERS, MODEL, Attributes
from snugfit_storage.store import LocalStore, MemoryStore, Store, open_store
from snugfit_storage.store.local import PARTIAL
from snugfit_storage.store.locks import LOCK, BusyError, Confirm
from snugfit_storage.store.overlap import refuse_overlap
from snugfit_storage.store.rowarray import METADATA, RowArray, write_group

# All that a job makes in a work folder, beside its lock and its note. Nothing else is deleted.
OUR_NAMES = re.compile(r"([a-z]+-attempt|probe)-[0-9a-f]{32}|[a-z]+-input-[0-9a-f]{16}")
LONGEST_NOTE = 2**26
LAST_READING_STAGE = "reduce"
PASSING_ERRORS = {
    *(errno.EIO, errno.ESTALE, errno.ETIMEDOUT, errno.ENOTCONN, errno.ECONNRESET),
    *(errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.ENOSPC, errno.EDQUOT),
}


def fingerprint(*parts: Any) -> str:
    """Of everything that makes earlier work unfit for reuse when it changes."""
    digest = hashlib.sha256(__version__.encode())
    for part in parts:
        is_array = isinstance(part, np.ndarray)
        digest.update(np.ascontiguousarray(part).data if is_array else repr(part).encode())
        digest.update(b"\0")
    return digest.hexdigest()[:32]


@dataclass(frozen=True)
class Attempt:
    name: str  # unique, so the tasks of a killed attempt at other work cannot write into it
    engine: Engine
    staged: Store  # where the new members are put together


class Workspace:
    def __init__(self, job: Job, run: Store, command: str) -> None:
        self.job, self.run, self.command, self.folder = job, run, command, work_folder(run)
        self.scratch = self.folder
        if (scratch := job.options.scratch) is not None:
            self.scratch = open_store(scratch) / f"snugfit-{fingerprint(self.folder.location)}"
        self.state: dict[str, Any] = {}
        self.confirm_lock: Confirm = lambda: None
        self._overwrite = True
        job.meter.folders = self.folders
        job.writes_to(run)

    @property
    def folders(self) -> list[Store]:
        return list(dict.fromkeys([self.folder, self.scratch]))

    def input_copy(self, data_fingerprint: str) -> Store:
        name = f"{self.command}-input-{fingerprint(data_fingerprint)[:16]}"
        self._remove(f"{self.command}-input-", keep=name)
        return self.scratch / name

    def refuse_occupied(self, overwrite: bool) -> None:
        """A run that was killed with only its tidying left gives way to the same work alone."""
        self._overwrite = overwrite
        if not self._has_published():
            refuse_occupied(self.run, overwrite)

    def _has_published(self) -> bool:
        return self._stored_by_this_attempt().get("complete", False)

    def is_publishing(self) -> bool:
        return "pending" in self._stored_by_this_attempt()

    def _stored_by_this_attempt(self) -> dict[str, Any]:
        stored = stored_attributes(self.run) or {}
        return stored if stored.get("revision", "") == self.state.get("attempt") else {}

    def earlier_notes(self, identity: str) -> dict[str, Any] | None:
        """Those of an unfinished attempt at the work with that fingerprint, if there is one."""
        same = self.state.get("work") == fingerprint(identity, self.scratch.location)
        return self.state["notes"] if same else None

    def note(self, notes: dict[str, Any]) -> None:
        """What a later attempt must keep to."""
        self.state["notes"] = notes
        self.folder.write(f"{self.command}.json", [json.dumps(self.state).encode()])

    def complete(
        self,
        identity: str,
        carry_out: Callable[[Attempt], Attributes],
        *,
        inputs: Sequence[Input] = (),
        members: Sequence[str] = MEMBERS,
        may_resume: bool = True,
        drops_on_purpose: bool = False,
    ) -> None:
        """Begin or resume the work, check it, and publish it with the attributes returned.

        Labels that the run would lose are first saved beside it, unless it `drops_on_purpose`.
        """
        is_begun = self.earlier_notes(identity) is not None
        if self._has_published():
            if is_begun:
                return
            refuse_occupied(self.run, self._overwrite)
        copies = tuple((folder / self.command).location + "-input-" for folder in self.folders)
        watches = [InputWatch(one) for one in inputs if not (one.location or "").startswith(copies)]

        def attempt(resume: bool) -> Attributes:
            begun = self._begin(identity, inputs, resume)
            attributes = self._watched(carry_out, begun, watches)
            for group in (begun.staged, begun.staged / MODEL.path):
                if group.names() and METADATA not in group.names():
                    write_group(group)
            if resume:
                _verify(begun, members)
            cost = self.job.meter.cost() | {"resumed": resume, "budget": self.job.resources.memory}
            # A command that replaces some members leaves the fit's own cost in place.
            key = f"{self.command}_cost" if "cost" in attributes else "cost"
            attributes[key] = cost  # type: ignore[literal-required]
            return attributes | {"revision": begun.name}

        try:
            attributes = attempt(is_begun and may_resume)
        except DamagedError as error:
            if not any(str(folder) in str(error) for folder in self.folders):
                raise
            self.job.meter.say(f"{str(error).partition('. Restore')[0]}: starting again.")
            attributes = attempt(False)
        staged = f"{attributes['revision']}/staged"
        self.confirm_lock()
        if not (drops_on_purpose or self.run.owner or isinstance(self.run, MemoryStore)):
            self._save_dropped(self.folder / staged, attributes, members)
        publish(self.run, staged, attributes, members)

    def _watched(
        self,
        carry_out: Callable[[Attempt], Attributes],
        attempt: Attempt,
        watches: Sequence[InputWatch],
    ) -> Attributes:
        """A change to an input spoils the work only while it is still being read."""
        reading = list(watches)

        def after_stage(name: str) -> None:
            for watch in reading:
                watch.confirm()
            if name == LAST_READING_STAGE:
                reading.clear()

        try:
            attributes = carry_out(
                replace(attempt, engine=replace(attempt.engine, after_stage=after_stage))
            )
        except InterruptedJobError:
            raise
        except Exception:
            after_stage("")  # a file that is rewritten under its reader seems damaged
            raise
        after_stage("")
        for watch in watches:
            if watch.has_changed():
                self.job.meter.warn(
                    f"{watch.found.name} has changed since it was read. The results are for its "
                    "rows as they were."
                )
        return attributes

    def _save_dropped(self, staged: Store, attributes: Attributes, members: Sequence[str]) -> None:
        if not (old := rescue_before_replacing(self.run)).held.groups:
            return
        amends = MODEL.path not in members
        ids = RowArray.open(staged / IDS) if not amends and (staged / IDS).names() else None
        new = Rescued(held_after(self.run, staged, attributes, members), ids)
        save_dropped(self.run, old, new, amends, self.job.meter.warn)

    def _begin(self, identity: str, inputs: Sequence[Input], resume: bool) -> Attempt:
        if not resume:
            name = f"{self.command}-attempt-{uuid.uuid4().hex}"
            self.state = {"work": fingerprint(identity, self.scratch.location), "attempt": name}
            self.note({})
        name = self.state["attempt"]
        self._remove(f"{self.command}-attempt-", keep=name)
        shared = [self.folder / name]
        engine = self.job.engine(self.scratch / f"{name}/scratch", shared, inputs, resume)
        return Attempt(name, engine, self.folder / f"{name}/staged")

    def clear(self) -> None:
        """The note goes last: it shows that a job was killed after it had published."""
        self.job.wait_for_tasks()
        for prefix in (self.command, "probe-"):
            self._remove(prefix)
        self.folder.remove(f"{self.command}.json")
        if isinstance(self.scratch, LocalStore) and self.scratch is not self.folder:
            with suppress(OSError):
                self.scratch.path.rmdir()
        self.state = {}

    def _remove(self, prefix: str, keep: str = "") -> None:
        for folder in self.folders:
            for name in folder.names():
                is_ours = OUR_NAMES.fullmatch(name) or PARTIAL.fullmatch(name)
                if is_ours and name.startswith(prefix) and name != keep:
                    with suppress(OSError):  # a cancelled task may be writing there still
                        folder.remove(name)


def _verify(attempt: Attempt, members: Sequence[str]) -> None:
    """Read back the results of a resumed attempt: much may have happened to them meanwhile.

    Arrays that are staged only in part are written afresh by each attempt.
    """
    partial = [m.removesuffix(SOME_FILES) for m in members if m.endswith(SOME_FILES)]
    passed = {(attempt.staged / name).location for name in partial}
    arrays = (a for a in arrays_below(attempt.staged) if a.store.location not in passed)
    parts = [(a, span) for a in arrays for span in spans(-(-len(a) // a.chunk_rows), 64)]
    replace(attempt.engine, resumed=False).map("verify", _read_chunks, parts)


def _read_chunks(part: tuple[RowArray, Span]) -> None:
    for index in range(*part[1]):
        part[0].chunk(index)


def refuse_overlaps(
    run: Store, scratch: str | os.PathLike[str] | None, found: Input, labels: Any = None
) -> None:
    """Nothing is written into an input, and no input lies where things are deleted."""
    for place in (run, work_folder(run)):
        refuse_overlap(found.location, place.location)
        if isinstance(labels, str | os.PathLike):
            refuse_overlap(labels, place.location)
    if scratch is not None:
        for other in (found.location, run.location):
            refuse_overlap(other, (open_store(scratch) / "snugfit").location)


def _is_ours(folder: Store, name: str) -> bool:
    if OUR_NAMES.fullmatch(name) or is_litter(name) or name.startswith(".") or name == "ingest":
        return True
    if name != LOCK and not name.endswith(".json"):
        return False
    if (stat := (folder / name).stat()) is None:
        return not (folder / name).names()  # its job has just ended
    # By the start alone, so that a note that was cut short is still known.
    start = b'{"token": ' if name == LOCK else b'{"work": '
    content = b"?" if stat.size > LONGEST_NOTE else folder.read_if_there(name) or b""
    return start.startswith(content[: len(start)])


def _is_worth_resuming(error: BaseException | None) -> bool:
    """Whether the request was sound, and something around it failed."""
    if isinstance(error, InterruptedJobError | BusyError):
        return True
    if isinstance(error, OSError):
        return error.errno in PASSING_ERRORS
    return error is not None and _is_worth_resuming(error.__cause__)


@contextmanager
def open_workspace(job: Job, run: Store, command: str) -> Iterator[Workspace]:
    """Hold the run's lock. The work is cleared on success, and kept where it can be resumed."""
    space = Workspace(job, run, command)
    folder = space.folder
    if folder.is_object() or not all(_is_ours(folder, name) for name in folder.names()):
        raise SnugfitError(f"{folder} is in the way of the work folder. Move it, or change --out.")
    with writing(run) as space.confirm_lock:
        with suppress(OSError):  # no run yet
            no_more_open_than(run, folder)
        if space.scratch is not folder and job.resources.measured_worker_room is None:
            make_private(space.scratch)  # the workers of another's cluster may be another user
        with suppress(DamagedError):  # a command that needs the old run meets this again
            finish_publishing(run)
        with suppress(FileNotFoundError, ValueError):
            space.state = json.loads(folder.read(f"{command}.json"))
        found = space.state.get("attempt")
        try:
            yield space
        except SnugfitError as error:
            # Bad input leaves nothing behind, but a slip must not cost an earlier attempt's work.
            is_new = found is None or space.state.get("attempt") != found
            if (
                (is_new or isinstance(error, ChangedError))
                and not _is_worth_resuming(error)
                and not space.is_publishing()
            ):
                space.clear()
            raise
        finally:
            job.wait_for_tasks()
        space.clear()
