"""Starting or joining a Dask cluster, and learning what its workers can take."""

import importlib
import os
import sys
import uuid
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from snugfit.execution.memory import MMAP_THRESHOLD, TRIM_THRESHOLD, reuse_freed_memory
from snugfit_storage.errors import SnugfitError, import_extra
from snugfit_storage.store import Store, without_credentials

WAIT_SECONDS = 600  # batch queues are slow to bring the first worker
SPILL_FRACTION = 0.7  # Dask starts to spill here, and pauses at 0.8


@dataclass(frozen=True)
class Workers:
    threads: dict[str, int]  # by address
    room: int  # bytes that tasks may add to the tightest worker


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
    except (OSError, ValueError):
        raise SnugfitError(
            f"No Dask scheduler answers at {without_credentials(address)}. Check the address."
        ) from None
    with client:
        yield client


@contextmanager
def local_cluster(workers: int, threads: int, memory_limit: int) -> Iterator[Any]:
    import dask

    distributed = import_extra("distributed", "cluster", "--workers")
    # The nanny's default trim threshold makes every temporary array a system call.
    environment = dask.config.get("distributed.nanny.pre-spawn-environ") | {
        "MALLOC_ARENA_MAX": 1,
        "MALLOC_MMAP_THRESHOLD_": MMAP_THRESHOLD,
        "MALLOC_TRIM_THRESHOLD_": TRIM_THRESHOLD,
    }
    settings = {
        "distributed.nanny.pre-spawn-environ": environment,
        "distributed.worker.profile.enabled": False,
    }
    with ExitStack() as stack:
        stack.enter_context(_restored_environment([*environment, "PYTHONHASHSEED"]))
        stack.enter_context(dask.config.set(settings))
        cluster = distributed.LocalCluster(
            n_workers=workers,
            threads_per_worker=threads,
            memory_limit=memory_limit,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
            silence_logs=50,
        )
        stack.enter_context(cluster)
        yield stack.enter_context(distributed.Client(cluster, set_as_default=False))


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


def inspect_workers(client: Any, modules: Sequence[str], version: str) -> Workers:
    """Load our code on every worker, and read the memory that is left below its limit."""
    try:
        client.wait_for_workers(1, timeout=WAIT_SECONDS)
    except TimeoutError:
        raise SnugfitError("The Dask cluster has no workers. Start some, and run again.") from None

    def inspect(dask_worker: Any) -> tuple[str, int, int]:
        # A closure travels by value, so it runs where snugfit is absent too.
        try:
            for module in modules:
                importlib.import_module(module)
        except ImportError as error:
            return f"no {error.name}", 0, 0
        memory = importlib.import_module("snugfit.execution.memory")
        memory.release_freed_memory()
        limit = dask_worker.memory_manager.memory_limit or memory.available_bytes()
        room = int(SPILL_FRACTION * limit) - memory.resident_bytes()
        return sys.modules["snugfit"].__version__, dask_worker.state.nthreads, room

    found = client.run(inspect)
    if unfit := [f"{worker} ({has})" for worker, (has, _, _) in found.items() if has != version]:
        raise SnugfitError(
            f"These workers lack snugfit {version}: {', '.join(unfit)}. Install it there."
        )
    threads = {address: count for address, (_, count, _) in found.items()}
    return Workers(threads, min(room for _, _, room in found.values()))


@contextmanager
def tuned_allocators(client: Any) -> Iterator[None]:
    client.run(reuse_freed_memory, True)
    try:
        yield
    finally:
        with suppress(Exception):  # the cluster may be why the job is ending
            client.run(reuse_freed_memory, False)


def require_shared(client: Any, folders: Sequence[Store], inputs: Sequence[Any]) -> None:
    """Refuse a cluster in which some worker cannot see the folders or read the inputs."""
    key = f"probe-{uuid.uuid4().hex}"
    for folder in folders:
        folder.write(key, [b"snugfit"])
    try:
        failures = client.run(_unreachable, key, folders, inputs)
    finally:
        for folder in folders:
            folder.remove(key)
    if blind := [f"{address} cannot use {what}" for address, what in failures.items() if what]:
        raise SnugfitError(
            f"Worker {'; '.join(blind)}. Put the input, --out and --scratch on storage that "
            "all workers share, and give them its credentials."
        )


def _unreachable(key: str, folders: Sequence[Store], inputs: Sequence[Any]) -> str | None:
    place = None
    try:
        for folder in folders:
            place = str(folder)
            folder.write(key, [folder.read(key)])
        for source in inputs:
            place = source.name
            if source.location and "://" not in source.location:
                os.stat(source.location)  # noqa: PTH116 - an absent Zarr chunk would read as zeros
            source.read(0, 1)
    except Exception:  # whatever stops this read would stop the job
        return place
    return None
