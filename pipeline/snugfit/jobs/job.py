"""What every command sets up: its resources, its meter, and the place where its tasks run."""

import errno
import importlib
import math
import os
import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from snugfit.execution import cluster
from snugfit.execution.cluster_runner import ClusterRunner
from snugfit.execution.engine import Engine
from snugfit.execution.memory import release_freed_memory, usable_cores
from snugfit.execution.memory_baseline import Caller
from snugfit.execution.meter import GROWTH, Meter
from snugfit.execution.rows import chunkable
from snugfit.execution.runners import Runner, ThreadRunner, one_thread_per_task
from snugfit.jobs import temporary
from snugfit.options import JobOptions
from snugfit.planning.planner import Limits
from snugfit.planning.resources import SLACK_ELSEWHERE, SLACK_IN_OUR_PROCESS, Resources
from snugfit_storage.errors import DiskFullError, SnugfitError
from snugfit_storage.store import LocalStore, MemoryStore, Store, open_store, ready_to_write
from snugfit_storage.store.local import temporary_root

TRACKER_BYTES = 40 * 10**6  # the scheduler at work, and the process that multiprocessing adds
IN_TRANSIT_BYTES = 16 * 10**6  # to a remote store: a tight budget's objects are far below a part
USABLE_DISK = 0.8
MOST_IN_MEMORY = 2**29
SVM_MODULE = "sklearn.svm"  # it is fitted here, never on a worker


def modules_for(method: str, classifier: str) -> Sequence[str]:
    """The libraries that these are going to import."""
    modules = ["scipy.linalg"]
    if method in ("auto", "lank"):
        modules += ["faiss", "scipy.sparse.csgraph"]
    return [*modules, SVM_MODULE] if classifier == "svm" else modules


class Job:
    def __init__(
        self, options: JobOptions, caller: Caller, modules: Sequence[str], stack: ExitStack
    ) -> None:
        places = (options.workers, options.scheduler, options.client)
        if sum(where is not None for where in places) > 1:
            raise SnugfitError("Give only one of --workers, --scheduler and client.")
        self.options, self.caller, self._stack = options, caller, stack
        self.meter = Meter(quiet=options.quiet, baseline=caller.baseline, started=caller.started)
        self.deadline = caller.started + (options.time or math.inf)
        if options.workers:
            with suppress(SnugfitError):  # a plan needs no cluster
                cluster.import_local_cluster()
        for module in modules:
            importlib.import_module(module)  # now, so that they count as reserved
        caller.has_imported()
        self._in_transit = ready_to_write(getattr(options, "out", None), options.scratch)
        stack.enter_context(one_thread_per_task())
        self._modules = ["snugfit.fitting", *(name for name in modules if name != SVM_MODULE)]
        self._threads = ThreadRunner()
        client = None if options.workers else options.client or cluster.active_client()
        if options.scheduler:
            client = stack.enter_context(cluster.joined_cluster(options.scheduler))
        self._cluster = None if client is None else self._runner_on(client)
        self.resources = self._survey()

    def _runner_on(self, client: Any) -> ClusterRunner:
        runner = ClusterRunner(client, self._modules, self.options.threads, self.meter.warn)
        self._stack.callback(runner.close)
        return runner

    def _survey(self) -> Resources:
        options = self.options
        memory = self.caller.allowed(options.memory)
        slack = SLACK_ELSEWHERE if self.caller.baseline else SLACK_IN_OUR_PROCESS
        if found := self._cluster:
            threads = options.threads or max(found.threads.values())
            return Resources(
                memory, self._reserved(), threads, SLACK_ELSEWHERE, len(found.threads), found.room
            )
        workers = options.workers or 0
        threads = options.threads or max(1, usable_cores() // (workers or 1))
        return Resources(memory, self._reserved(), threads, slack, workers)

    def _reserved(self) -> int:
        in_transit = min(self._in_transit, IN_TRANSIT_BYTES)
        return self.caller.used() + in_transit + (TRACKER_BYTES if self.options.workers else 0)

    def writes_to(self, place: Store) -> None:
        self._in_transit = max(self._in_transit, ready_to_write(place.location))

    def measure_again(self) -> None:
        """After opening inputs, whose readers and labels stay in memory."""
        if self._reserved() > self.resources.reserved + GROWTH:
            release_freed_memory()  # what the readers have let go is not reserved
        reserved = max(self.resources.reserved, self._reserved())
        self.resources = replace(self.resources, reserved=reserved)

    def limits(self, *places: Store | None) -> Limits:
        """The budgets that are left for work which writes to these places."""
        # What an earlier attempt left there is ours to use.
        free = [_free_bytes(at.path) + at.size() for at in places if isinstance(at, LocalStore)]
        disk = self.options.disk or USABLE_DISK * min(free, default=math.inf)
        seconds = self.deadline - time.monotonic()
        block_rows = self.options.block_rows and chunkable(self.options.block_rows)
        return Limits(disk, seconds, block_rows, self.options.disk is not None)

    def engine(
        self,
        scratch: Store,
        shared: Sequence[Store] = (),
        inputs: Sequence[Any] = (),
        resumed: bool = False,
    ) -> Engine:
        """Tasks will write to `scratch` and the `shared` folders, and read the `inputs`."""
        resources = self.resources
        temporary.clear_usual_place()
        if self._cluster is None and resources.workers:
            started = cluster.local_cluster(
                resources.workers, resources.threads, resources.worker_limit, self._modules
            )
            client = self._stack.enter_context(started)
            self._cluster = self._runner_on(client)
            self.meter.workers = list(client.run(os.getpid).values())
        runner: Runner = self._cluster or self._threads
        if self._cluster:
            self._cluster.prepare(scratch, shared, inputs)
        else:
            self._stack.callback(self._threads.close)
        return Engine(scratch, runner, self.meter, resumed=resumed)

    def wait_for_tasks(self) -> None:
        """Those on this process's threads, so that none writes after the job has let go."""
        self._threads.close()

    def temporary_store(self, size: float, peak: int, beside: Store | None = None) -> Store:
        """Room for `size` bytes that last while they are in use, next to work of that `peak`."""
        resources = self.resources
        if not resources.workers and size <= min(
            MOST_IN_MEMORY, (resources.memory - peak) / resources.slack
        ):
            return MemoryStore()
        name = temporary.new_name()
        if self.options.scratch:
            place = open_store(self.options.scratch) / name
        elif beside is not None and resources.measured_worker_room is not None:
            place = beside.sibling(f".{name}")  # the one place that the workers are known to see
        else:
            place = temporary_root() / name
        return temporary.make_temporary(place)

    @staticmethod
    def temporary_root() -> Store:
        return temporary_root()


def _free_bytes(path: Path) -> int:
    return shutil.disk_usage(next(place for place in (path, *path.parents) if place.exists())).free


@contextmanager
def start_job(options: JobOptions, caller: Caller, modules: Sequence[str] = ()) -> Iterator[Job]:
    try:
        with ExitStack() as stack:
            yield Job(options, caller, modules, stack)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise DiskFullError(
            f"The disk is full ({error.strerror}). Free some space and run the same command "
            "again: it continues from the last finished blocks."
        ) from error
