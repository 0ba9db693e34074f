"""Starting or joining a Dask cluster."""

import gc
import importlib
import logging
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from snugfit.execution.memory import MMAP_THRESHOLD, TRIM_THRESHOLD
from snugfit_storage.errors import UnavailableError, import_extra

SPILL_FRACTION = 0.7  # by default Dask starts to spill here, and pauses at 0.8
# Which of them meets a lost scheduler first is a race.
CLIENT_LOGGERS = ("distributed", "distributed.client", "tornado.application", "asyncio")
MEMORY_STEPS = ("target", "spill", "pause", "terminate")


def active_client() -> Any:
    """The caller's current client, if there is one."""
    if "distributed" not in sys.modules:
        return None
    try:
        return sys.modules["distributed"].default_client()
    except ValueError:
        return None


@contextmanager
def joined_cluster(address: str) -> Iterator[Any]:
    distributed = import_extra("distributed", "cluster", "--scheduler")
    try:
        client = distributed.Client(address, set_as_default=False, timeout=15)
    except OSError, ValueError:
        raise UnavailableError(
            f"No Dask scheduler answers at {address}. Check the address."
        ) from None
    with _silenced(*CLIENT_LOGGERS), client:
        yield client


@contextmanager
def _silenced(*names: str) -> Iterator[None]:
    """A lost scheduler is told in one message of ours, and not in a page of tracebacks too."""
    with ExitStack() as stack:
        for logger in map(logging.getLogger, names):
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.CRITICAL)
        yield


def import_local_cluster() -> Any:
    import_extra("cryptography.x509", "cluster", "--workers")
    return import_extra("distributed", "cluster", "--workers")


@contextmanager
def local_cluster(
    workers: int, threads: int, memory_limit: int, modules: Sequence[str] = ()
) -> Iterator[Any]:
    """Loopback is open to every user of the host, so it takes a certificate to connect."""
    import dask

    distributed = import_local_cluster()
    # The nanny's default trim threshold makes every temporary array a system call.
    environment = dask.config.get("distributed.nanny.pre-spawn-environ") | {
        "MALLOC_ARENA_MAX": 1,
        "MALLOC_MMAP_THRESHOLD_": MMAP_THRESHOLD,
        "MALLOC_TRIM_THRESHOLD_": TRIM_THRESHOLD,
    }
    settings = {
        "distributed.nanny.pre-spawn-environ": environment,
        "distributed.worker.profile.enabled": False,
        # The plan keeps the budget, and tasks leave Dask nothing to spill.
        **{f"distributed.worker.memory.{step}": False for step in MEMORY_STEPS},
        # The HTTP servers cannot be turned off, and ask for no certificate.
        "distributed.scheduler.http.routes": [],
        "distributed.worker.http.routes": [],
    }
    with ExitStack() as stack:
        stack.enter_context(_restored_environment([*environment, "PYTHONHASHSEED"]))
        stack.enter_context(dask.config.set(settings))
        cluster = distributed.LocalCluster(
            n_workers=workers,
            threads_per_worker=threads,
            memory_limit=memory_limit,
            host="127.0.0.1",
            security=True,
            dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
            silence_logs=50,
        )
        stack.enter_context(cluster)
        client = stack.enter_context(distributed.Client(cluster, set_as_default=False))
        client.run(_import_for_good, modules)
        yield client


def _import_for_good(modules: Sequence[str]) -> None:
    """Collections while importing, and when the worker stops, would walk them all for nothing."""
    gc.disable()
    for module in modules:
        importlib.import_module(module)
    gc.freeze()
    gc.enable()


@contextmanager
def _restored_environment(names: Sequence[str]) -> Iterator[None]:
    """The nanny writes its workers' settings into this process's environment."""
    before = {name: os.environ[name] for name in names if name in os.environ}
    try:
        yield
    finally:
        for name in names:
            os.environ.pop(name, None)
        os.environ.update(before)
