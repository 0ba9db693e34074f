"""Named passes over blocks, each of which is done once however often the job is started.

A task reads from the store, writes whole objects to new places and leaves a receipt that holds its
small result. A restarted job runs the same code from the top: tasks with a receipt are skipped, so
resuming needs no code of its own in any stage.
"""

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from snugfit.execution.meter import Meter
from snugfit.execution.runners import Load, Runner, ThreadRunner
from snugfit_storage.store import MemoryStore, Store
from snugfit_storage.store.records import Record, load_record, save_record

Span = tuple[int, int]


def spans(rows: int, step: int) -> list[Span]:
    return [(start, min(rows, start + step)) for start in range(0, rows, step)]


@dataclass(frozen=True)
class Results:
    """The results of a pass, read one at a time in the order of its items."""

    store: Store
    count: int

    def __iter__(self) -> Iterator[Record]:
        return (load_record(self.store, str(index)) for index in range(self.count))

    def total(self) -> Record:
        """The sums, in a fixed order so that they do not depend on which task ended first."""
        sums: Record = {}
        for record in self:
            for name, value in record.items():
                sums[name] = sums.get(name, 0) + value
        return sums

    def joined(self) -> Record:
        records = list(self)
        return {name: np.concatenate([record[name] for record in records]) for name in records[0]}

    def stacked(self, name: str) -> np.ndarray:
        return np.stack([record[name] for record in self])


@dataclass(frozen=True)
class Engine:
    scratch: Store
    runner: Runner
    meter: Meter
    slots: int = 1
    resumed: bool = False
    task_bytes: float | None = None
    after_stage: Callable[[str], None] = lambda name: None

    @classmethod
    def in_memory(cls) -> Engine:
        """For a small problem inside a larger one."""
        return cls(MemoryStore(), ThreadRunner(), Meter(quiet=True, baseline=0, started=0))

    def within(self, name: str) -> Engine:
        return replace(self, scratch=self.scratch / name)

    @contextmanager
    def stage(self, name: str, slots: int, task_bytes: float | None = None) -> Iterator[Engine]:
        """A measured part of the job, with its own names and its own count of tasks at once."""
        with self.meter.stage(name):
            yield replace(self.within(name.replace(" ", "-")), slots=slots, task_bytes=task_bytes)
        self.after_stage(name)

    def map[Item](
        self, name: str, task: Callable[[Item], Record | None], items: Iterable[Item]
    ) -> Results:
        """Run `task` on each item. Both must pickle, and the task must be safe to run twice."""
        receipts = self.scratch / f"receipts/{name}"
        done = set(receipts.names()) if self.resumed else set()
        listed = list(items)
        jobs = [
            functools.partial(_run_task, task, item, receipts, str(index))
            for index, item in enumerate(listed)
            if str(index) not in done
        ]
        if jobs:
            self.meter.expect(len(jobs))
            self.runner.run(name, jobs, Load(self.slots, self.task_bytes), self.meter.advance)
        return Results(receipts, len(listed))

    def in_turn[Item](self, name: str, step: Callable[[Item], None], items: Iterable[Item]) -> None:
        """Like `map`, with the same receipts, for steps that run here and start passes of tasks."""
        replace(self, runner=ThreadRunner(), slots=1).map(name, step, items)

    def side_by_side(self, jobs: Sequence[Callable[[], None]]) -> None:
        """Run jobs that share this process's arrays. They leave no receipts, and need threads."""
        assert isinstance(self.runner, ThreadRunner)
        self.runner.run("shared", jobs, Load(self.slots, self.task_bytes), lambda: None)

    def once(self, name: str, compute: Callable[[], Record]) -> Record:
        """Compute here, and keep the result: another attempt might round or decide otherwise."""
        decisions = self.scratch / "decisions"
        if not (self.resumed and (decisions / name).is_object()):
            save_record(decisions, name, compute())
        return load_record(decisions, name)

    def total[Item](
        self, name: str, task: Callable[[Item], Record], items: Iterable[Item]
    ) -> Record:
        """The sum of the tasks' results, which are not kept."""
        sums = self.once(name, lambda: self.map(name, task, items).total())
        self.discard(self.scratch / f"receipts/{name}")
        return sums

    def discard(self, *places: Store) -> None:
        """Delete intermediate data once every pass that reads it has ended."""
        self.meter.note_disk()
        for place in places:
            with suppress(OSError):  # a task that ran twice may still be writing there
                place.remove()


def _run_task(task: Callable[[Any], Record | None], item: Any, receipts: Store, key: str) -> None:
    save_record(receipts, key, task(item) or {})


def consecutive_groups(sizes: Sequence[int] | np.ndarray, limit: int) -> list[Span]:
    """Runs of a sequence whose sizes sum to at most `limit`. An oversized one stands alone."""
    groups, start, filled = [], 0, 0
    for index, size in enumerate(np.asarray(sizes).tolist()):
        if size and filled and filled + size > limit:
            groups.append((start, index))
            start, filled = index, 0
        filled += size
    return [*groups, (start, len(sizes))]
