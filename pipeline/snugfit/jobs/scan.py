"""Passes that only read a finished run, within the job's budgets and on its cluster."""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from snugfit.execution.engine import Engine, Results, Span, spans
from snugfit.jobs.job import Job
from snugfit.planning.resources import Need
from snugfit.planning.run_planner import plan_pass
from snugfit_storage.store import Store
from snugfit_storage.store.records import Record
from snugfit_storage.store.rowarray import RowArray

MOST_TASKS = 64  # each goes through its rows a chunk at a time, so it may have any number


@dataclass(frozen=True)
class Scan:
    engine: Engine
    spans: list[Span]

    def map(self, name: str, task: Callable[..., Record], *rows: np.ndarray) -> Results:
        """`task` takes a span, and from each ascending array of row numbers those inside it.

        An array with two axes has the row numbers first, and then values that go with them.
        """
        items = [
            (
                span,
                *(
                    part[..., slice(*np.searchsorted(np.atleast_2d(part)[0], span))]
                    for part in rows
                ),
            )
            for span in self.spans
        ]
        return self.engine.map(name, functools.partial(_unpacked, task), items)


def _unpacked(task: Callable[..., Record], item: tuple[Any, ...]) -> Record:
    return task(*item)


@contextmanager
def scan(
    job: Job, run: Store, array: RowArray, need: Need, work: str, result_bytes: int = 0
) -> Iterator[Scan]:
    """The tasks' results take at most what the driver needs, and `result_bytes` for each."""
    job.measure_again()
    block_rows, slots = plan_pass(len(array), lambda _: need, job.resources, work, array.chunk_rows)
    blocks = spans(len(array), block_rows * -(-len(array) // (block_rows * MOST_TASKS)))
    size = need.driver + result_bytes * len(blocks)
    scratch = job.temporary_store(size, job.resources.projected(need), run)
    with job.engine(scratch).stage(work, slots) as engine:
        yield Scan(engine, blocks)
