"""What runs the tasks of a pass, and the runner that uses Dask's threads here."""

import functools
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple, Protocol

import dask.local
from threadpoolctl import ThreadpoolController

Job = Callable[[], None]


class Load(NamedTuple):
    slots: int  # tasks at once in one process, as planned
    task_bytes: float | None = None  # from which a worker that was not planned for finds its own


class Runner(Protocol):
    def run(self, name: str, jobs: Sequence[Job], load: Load, advance: Callable[[], None]) -> None:
        """Run all jobs."""


class ThreadRunner:
    def __init__(self) -> None:
        self._pool: ThreadPoolExecutor | None = None
        self._slots = 0

    def run(self, name: str, jobs: Sequence[Job], load: Load, advance: Callable[[], None]) -> None:
        # Each task takes the next job: the long ones stand first, and Dask would reorder them.
        slots, waiting = load.slots, deque(jobs)
        graph: Any = {(name, index): (lambda: waiting.popleft()(),) for index in range(len(jobs))}
        callbacks: Any = [(None, None, None, lambda *_: advance(), None)]
        if slots == 1 or len(jobs) == 1:
            dask.local.get_sync(graph, list(graph), callbacks=callbacks)
            return
        if self._pool is None or slots != self._slots:
            self.close()
            self._pool, self._slots = ThreadPoolExecutor(slots, "snugfit"), slots
        queued = 2 * slots  # so that a thread never waits for its next task to be handed over
        dask.local.get_async(
            self._pool.submit, queued, graph, list(graph), callbacks=callbacks, chunksize=1
        )

    def close(self) -> None:
        """Wait for running tasks, so that none writes after an interrupted job has let go."""
        if self._pool is not None:
            self._pool.shutdown(cancel_futures=True)
            self._pool = None


@contextmanager
def one_thread_per_task() -> Iterator[None]:
    """Blocks are the unit of parallel work: BLAS's own threads would only compete with them."""
    with _controller().select(user_api="openmp").limit(limits=1), _one_blas_thread():
        yield


class _SharedLimit:
    """BLAS has one setting for a process. It is put back when the last thread is done."""

    def __init__(self) -> None:
        self.lock, self.users, self.limits = threading.Lock(), 0, ExitStack()
        self.limited: ThreadpoolController | None = None

    @contextmanager
    def __call__(self) -> Iterator[None]:
        with self.lock:
            if (loaded := _controller()) is not self.limited:
                for blas in loaded.select(user_api="blas").lib_controllers:
                    # Since 3.8, threadpoolctl heeds only the first thread that ever set OpenBLAS.
                    set_threads = getattr(blas, "_real_set_num_threads", blas.set_num_threads)
                    self.limits.callback(set_threads, blas.num_threads)
                    set_threads(1)
            self.users, self.limited = self.users + 1, loaded
        try:
            yield
        finally:
            with self.lock:
                self.users -= 1
                if not self.users:
                    self.limits.close()
                    self.limited = None


_one_blas_thread = _SharedLimit()


def _controller() -> ThreadpoolController:
    return _controller_with(tuple(name in sys.modules for name in ("scipy.linalg", "faiss")))


@functools.cache
def _controller_with(_loaded: tuple[bool, ...]) -> ThreadpoolController:
    return ThreadpoolController()  # finding the loaded libraries takes milliseconds
