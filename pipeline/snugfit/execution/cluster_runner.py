"""Running passes on a Dask cluster whose workers come and go."""

import functools
import importlib
import pickle
import queue
import sys
import time
import uuid
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any

from snugfit.execution import on_workers
from snugfit.execution.memory import reuse_freed_memory
from snugfit.execution.on_workers import Access, Terms
from snugfit.execution.runners import Job, Load
from snugfit.execution.task_shipping import Packer
from snugfit.version import __version__
from snugfit_storage.errors import SnugfitError, UnavailableError
from snugfit_storage.store import Store

WAIT_SECONDS = 600  # batch queues are slow to bring a worker
WAIT_AMONG_UNFIT_SECONDS = 30  # for a good worker that is only being restarted
GRACE_SECONDS, REMINDER_SECONDS = 5.0, 60  # before a wait is mentioned, and then again
ANSWER_SECONDS = 60
POLL_SECONDS = 0.25
# Waiting tasks make an adaptive cluster grow, but the scheduler holds their arguments.
MOST_QUEUED, MOST_QUEUED_BYTES = 512, 2**22
MOST_LOSSES = 3


@dataclass(frozen=True)
class _Task:
    packed: bytes
    losses: int = 0  # how often the scheduler gave it up
    confined_to: frozenset[str] = frozenset()


class ClusterRunner:
    """Surveys the workers that are there. `prepare` then readies it for one piece of work."""

    def __init__(
        self,
        client: Any,
        modules: Sequence[str],
        most_threads: int | None,
        say: Callable[[str], None],
    ) -> None:
        self.client, self.most_threads, self.say = client, most_threads, say
        self.threads: dict[str, int] = {}  # of the workers that take tasks, by address
        self._unfit: dict[str, str] = {}
        self._lacks = _installation_check(modules)
        self._polled, self._mention_at, self._is_lost = 0.0, 0.0, False
        self._empty_since: float | None = None
        self._probes: list[Store] = []
        with self._reaching_scheduler():
            # An adaptive cluster starts a worker for a task, and keeps one that holds a result.
            self._anchor = client.submit(int, pure=False)
            self._survey()

    def _survey(self) -> None:
        lacks = self._lacks

        def survey(dask_worker: Any) -> Any:
            if problem := lacks():
                return problem
            return importlib.import_module("snugfit.execution.on_workers").measure(dask_worker)

        found = self._on_workers(survey)
        if unfit := [f"{address} ({has})" for address, has in found.items() if type(has) is str]:
            raise SnugfitError(
                f"These workers lack snugfit {__version__}: {', '.join(unfit)}. Install it there."
            )
        hosts = Counter(memory.host for memory in found.values())
        self.room = min(memory.room(hosts[memory.host]) for memory in found.values())
        self.threads = {address: memory.threads for address, memory in found.items()}
        self._surveyed = frozenset(found)

    def prepare(self, scratch: Store, shared: Sequence[Store], inputs: Sequence[Any]) -> None:
        """Refuse a cluster in which some worker cannot see the folders or read the inputs."""
        sizes = list(map(on_workers.size_of, inputs))
        access = Access(f"probe-{uuid.uuid4().hex}", [scratch, *shared], inputs, sizes)
        for folder in access.folders:
            folder.write(access.probe, [b"snugfit"])
            self._probes.append(folder / access.probe)
        lacks, packed = self._lacks, pickle.dumps(access)

        def look() -> tuple[str | None, list[str]]:
            if problem := lacks():
                return f"has {problem}", []
            return pickle.loads(packed).look()

        with self._reaching_scheduler():
            seen = self._on_workers(look)
            self.client.run(reuse_freed_memory, True, on_error="ignore")
        problems = [f"{address} {problem}" for address, (problem, _) in seen.items() if problem]
        digests = [digests for _, digests in seen.values()]
        if not problems and any(one != digests[0] for one in digests):
            problems = [f"{' and '.join(seen)} read different values from the input"]
        if problems:
            scratch.read(access.probe)  # it may be the store that is away
            raise SnugfitError(
                f"Worker {'; '.join(problems)}. Put the input, --out and --scratch on storage "
                "that all workers share, and give them its credentials."
            )
        checked = self._surveyed & set(seen)
        self._terms = pickle.dumps(Terms(access, digests[0], checked, self.room, self.most_threads))
        self._scratch = scratch

    def close(self) -> None:
        """Leave the workers as they were. The store or the cluster may be why the job ends."""
        self._anchor = None
        with suppress(SnugfitError, OSError):
            for probe in self._probes:
                probe.remove()
        if self._probes and not self._is_lost:
            with suppress(Exception):
                self.client.run(reuse_freed_memory, False, on_error="ignore")

    def run(self, name: str, jobs: Sequence[Job], load: Load, advance: Callable[[], None]) -> None:
        packer = Packer(self._scratch / f"parcels-{uuid.uuid4().hex}")
        call = functools.partial(functools.partial, on_workers.run_task, self._terms, load)
        # As bytes, so that the scheduler need not import snugfit.
        fresh = (_Task(pickle.dumps(call(packer.pack(job)))) for job in jobs)
        running: dict[Any, _Task] = {}
        try:
            with self._reaching_scheduler():
                self._run_all(fresh, running, advance)
        finally:
            if running and not self._is_lost:
                with suppress(Exception):
                    self.client.cancel(list(running))
            if packer.written:
                with suppress(UnavailableError):
                    packer.store.remove()

    def _run_all(
        self, fresh: Iterator[_Task], running: dict[Any, _Task], advance: Callable[[], None]
    ) -> None:
        again, ended = deque[_Task](), queue.SimpleQueue[Any]()
        while True:
            while self._has_room(running) and (
                task := again.popleft() if again else next(fresh, None)
            ):
                # Tasks are confined only while they must be, or new workers could not take them.
                confined = frozenset(self.threads if self._unfit else ())
                # Not pure: equal calls differ once the store has changed.
                future = self.client.submit(
                    _by_value(task.packed, self._lacks), pure=False, workers=list(confined) or None
                )
                running[future] = replace(task, confined_to=confined)
                future.add_done_callback(ended.put)
            if not (running or again) and self._has_room(running):  # so nothing fresh is left
                return
            with suppress(queue.Empty):
                future = ended.get(timeout=POLL_SECONDS)
                if task := running.pop(future, None):
                    if repeat := self._outcome(future, task):
                        again.append(repeat)
                    else:
                        advance()
                    future.release()
            if time.monotonic() > self._polled + POLL_SECONDS:
                self._poll()
                for future, task in list(running.items()):
                    if task.confined_to and task.confined_to.isdisjoint(self.threads):
                        again.append(running.pop(future))
                        future.cancel()

    def _has_room(self, running: dict[Any, _Task]) -> bool:
        if self._unfit and not self.threads:
            return False
        if len(running) < 2 * max(1, sum(self.threads.values())):
            return True
        size = len(next(reversed(running.values())).packed)
        return len(running) < min(MOST_QUEUED, MOST_QUEUED_BYTES // size)

    def _outcome(self, future: Any, task: _Task) -> _Task | None:
        """The task, if it must run again."""
        from distributed import KilledWorker

        if future.status == "error" and not isinstance(future.exception(), KilledWorker):
            future.result()
        if future.status in ("error", "cancelled"):
            self._poll()
            if task.losses + 1 >= MOST_LOSSES:
                raise UnavailableError(
                    "Workers keep dying under one task, or the scheduler keeps dropping it. See "
                    "their logs, give them more memory if they lack it, and run again to resume."
                )
            return replace(task, losses=task.losses + 1)
        if future.type is not str:  # fetching every result would wait for workers that have left
            return None
        with suppress(TimeoutError):
            address, problem = future.result(timeout=5 * POLL_SECONDS).split(" ", 1)
            if address not in self._unfit:
                self.say(f"Worker {address} {problem}, and gets no tasks.")
            self._unfit[address] = problem
            self.threads.pop(address, None)
        return task

    def _poll(self) -> None:
        """Note who is there, and wait only so long where nobody is."""
        give_up = time.monotonic() + ANSWER_SECONDS
        while self.client.status == "connecting" and time.monotonic() < give_up:
            time.sleep(POLL_SECONDS)
        if self.client.status != "running":
            raise ConnectionError
        present = self.client.nthreads(callback_timeout=ANSWER_SECONDS)
        self._unfit = {address: why for address, why in self._unfit.items() if address in present}
        self.threads = {at: count for at, count in present.items() if at not in self._unfit}
        self._polled = time.monotonic()
        if self.threads:
            self._empty_since = None
            return
        patience = WAIT_AMONG_UNFIT_SECONDS if self._unfit else WAIT_SECONDS
        if self._empty_since is None:
            self._empty_since, self._mention_at = self._polled, min(GRACE_SECONDS, patience)
        if (waited := self._polled - self._empty_since) >= self._mention_at:
            self._mention_at = waited + REMINDER_SECONDS
            left = max(0, patience - waited)
            self.say(f"The cluster has no workers for this job. Waiting up to {left:.0f} s more.")
        if waited > patience:
            others = "".join(f" {address} {why}." for address, why in self._unfit.items())
            raise UnavailableError(
                f"The Dask cluster has no workers for this job.{others} Start some, and run the "
                "same command again to resume."
            )

    def _on_workers(self, function: Callable[..., Any]) -> dict[str, Any]:
        """The answers of the workers that are there, once there are any."""
        while True:
            self._poll()
            answers = self.client.run(function, on_error="return") if self.threads else {}
            for address, answer in list(answers.items()):
                if isinstance(answer, OSError):  # it has just left
                    del answers[address]
                elif isinstance(answer, Exception):
                    raise answer
            if answers:
                return answers
            time.sleep(POLL_SECONDS)

    @contextmanager
    def _reaching_scheduler(self) -> Iterator[None]:
        from distributed.comm import CommClosedError

        try:
            yield
        except SnugfitError:
            raise
        except Exception as error:
            broken = isinstance(error, CommClosedError | ConnectionError | TimeoutError)
            if not broken and self.client.status == "running":
                raise
            self._is_lost = True
            raise UnavailableError(
                "The Dask scheduler has stopped answering. Once it or another one is there, the "
                "same command resumes."
            ) from None


def _by_value(packed: bytes, lacks: Callable[[], str | None]) -> Callable[[], str | None]:
    """Without arguments, which a worker logs if the task fails, and which may hold a signed URL."""

    def snugfit_task() -> str | None:
        from distributed import get_worker

        problem = f"has {lacking}" if (lacking := lacks()) else pickle.loads(packed)()
        return problem and f"{get_worker().address} {problem}"

    return snugfit_task


def _installation_check(modules: Sequence[str]) -> Callable[[], str | None]:
    """A closure travels by value, so it runs where snugfit is absent too."""
    wanted = __version__

    def lacks() -> str | None:
        try:
            for module in ("snugfit", *modules):
                importlib.import_module(module)
        except ImportError as error:
            return f"no {error.name}"
        version = sys.modules["snugfit"].__version__
        return None if version == wanted else f"snugfit {version}"

    return lacks
