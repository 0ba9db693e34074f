"""What runs on a worker: measuring its memory, checking that it is fit for a job, and the tasks."""

import functools
import hashlib
import pickle
import socket
import threading
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import dask

from snugfit.execution import memory
from snugfit.execution.cluster import MEMORY_STEPS, SPILL_FRACTION
from snugfit.execution.runners import Job, Load, one_thread_per_task
from snugfit_storage.store import Store, open_store

ROOM_TOLERANCE = 0.1  # workers that are alike differ by a few megabytes
_admitting = threading.Lock()


class Memory(NamedTuple):
    host: str
    threads: int
    limit: int | None
    resident: int
    available: int  # on its host
    cores: int
    usable: float = SPILL_FRACTION  # the share of its limit at which Dask steps in

    def room(self, neighbours: int = 1) -> int:
        """What tasks may add. Without a limit, a worker shares the host with its `neighbours`."""
        share = min(1 / neighbours, self.threads / self.cores)
        limit = self.limit or self.resident + share * self.available
        return int(self.usable * limit) - self.resident


def measure(worker: Any) -> Memory:
    memory.release_freed_memory()
    steps = [dask.config.get(f"distributed.worker.memory.{step}") for step in MEMORY_STEPS]
    return Memory(
        socket.gethostname(),
        worker.state.nthreads,
        worker.memory_manager.memory_limit,
        memory.resident_bytes(),
        memory.available_bytes(),
        memory.usable_cores(),
        SPILL_FRACTION if any(steps) else 1.0,
    )


@dataclass(frozen=True)
class Access:
    """What a job's tasks must be able to reach."""

    probe: str  # a key that the client has written into each folder
    folders: Sequence[Store]
    inputs: Sequence[Any]
    sizes: Sequence[int | None]  # of the inputs' files, as the client sees them

    def look(self) -> tuple[str | None, list[str]]:
        """What this process cannot use, if anything, and digests of the inputs' first rows."""
        place, digests = "", []
        try:
            for folder in self.folders:
                place, own = str(folder), f"{self.probe}-{uuid.uuid4().hex}"
                folder.write(own, [folder.read(self.probe)])
                folder.remove(own)
            for source, size in zip(self.inputs, self.sizes, strict=True):
                place = source.name
                if size_of(source) != size:
                    return f"sees another {place}, or none", []
                row = source.read(0, 1)
                row = row.toarray() if hasattr(row, "toarray") else row
                digests.append(hashlib.sha256(row.tobytes()).hexdigest())
        except Exception:  # whatever stops this would stop the job
            return f"cannot use {place}", []
        return None, digests


def size_of(source: Any) -> int | None:
    """The bytes of an input that is one file. Copies on several hosts differ in their times."""
    stat = open_store(source.location).stat() if source.location else None
    return stat and stat.size


@dataclass(frozen=True)
class Terms:
    """What a job was planned for. They go with each task, since any may be a worker's first."""

    access: Access
    digests: list[str]
    checked: frozenset[str]  # the addresses of the workers that the plan was made for
    room: int  # of the tightest of those
    most_threads: int | None


def run_task(packed_terms: bytes, load: Load, job: Job) -> str | None:
    """Run the job, or return why this worker will not."""
    from distributed import get_worker

    worker = get_worker()
    with _admitting:
        terms, problem, own = _admit(packed_terms, worker)
    slots = load.slots if own is None else _slots_of_late_worker(terms, load, own)
    if problem or not slots:
        return problem or "has less memory than the job was planned for"
    with _semaphore(worker.address, slots), one_thread_per_task():
        job()
    return None


@functools.lru_cache(maxsize=64)
def _admit(packed_terms: bytes, worker: Any) -> tuple[Terms, str | None, Memory | None]:
    terms: Terms = pickle.loads(packed_terms)
    if worker.address in terms.checked:
        return terms, None, None
    problem, digests = terms.access.look()
    if not problem and digests != terms.digests:
        problem = "reads other values from the input"
    memory.reuse_freed_memory(True)
    return terms, problem, measure(worker)


def _slots_of_late_worker(terms: Terms, load: Load, own: Memory) -> int:
    if load.task_bytes is None:
        if not own.limit:
            return load.slots
        return min(load.slots, max(0, int(load.slots * own.room() / terms.room + ROOM_TOLERANCE)))
    fitting = max(0, int(own.room() / load.task_bytes + ROOM_TOLERANCE))
    return min(fitting, terms.most_threads or own.threads)


@functools.cache
def _semaphore(_address: str, slots: int) -> threading.Semaphore:
    """A worker may have more threads than its memory has room for tasks."""
    return threading.Semaphore(slots)
