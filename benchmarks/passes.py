"""A fit watched from outside: its passes, the time between them, and its requests to the store."""

import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any
from unittest.mock import patch

from markdown_table import print_table
from snugfit.execution.engine import Engine, Results
from snugfit_storage.store.local import LocalStore

OUTSIDE = "outside the stages"
REQUESTS = {
    "Reads": ["read", "read_into", "open"],
    "Writes": ["write"],
    "Other requests": ["stat", "names", "size", "remove", "hand_over"],
}
MORE_CORES = [16, 64]


@dataclass(frozen=True)
class Pass:
    stage: str
    name: str
    tasks: int
    at_once: int
    seconds: float

    def seconds_on(self, cores: int) -> float:
        """If its tasks are alike, and neither memory nor the store holds them back."""
        return self.seconds * -(-self.tasks // cores) / -(-self.tasks // self.at_once)


@dataclass
class Trace:
    passes: list[Pass] = field(default_factory=list)
    seconds: Counter[str] = field(default_factory=Counter)  # by stage
    requests: Counter[tuple[str, str]] = field(default_factory=Counter)  # by stage and kind
    stage: str = OUTSIDE


@contextmanager
def traced(workers: int = 1) -> Iterator[Trace]:
    """Only this process's requests are seen, and only those to a folder."""
    trace, lock, runners = Trace(), threading.Lock(), []
    real_stage, real_map, real_together = Engine.stage, Engine.map, Engine.side_by_side

    @contextmanager
    def stage(engine: Engine, name: str, *sizes: Any) -> Iterator[Engine]:
        runners.append(engine.runner)
        trace.stage, began = name, time.perf_counter()
        with real_stage(engine, name, *sizes) as inner:
            yield inner
        trace.stage = OUTSIDE
        trace.seconds[name] += time.perf_counter() - began

    def timed_map(engine: Engine, name: str, task: Callable[..., Any], items: Iterable) -> Results:
        listed, began = list(items), time.perf_counter()
        results = real_map(engine, name, task, listed)
        # With another runner than the job's, the steps run where they are called.
        if listed and any(engine.runner is runner for runner in runners):
            seconds = time.perf_counter() - began
            trace.passes.append(
                Pass(trace.stage, name, len(listed), workers * engine.slots, seconds)
            )
        return results

    def timed_together(engine: Engine, jobs: Sequence[Callable[[], None]]) -> None:
        began = time.perf_counter()
        real_together(engine, jobs)
        seconds = time.perf_counter() - began
        trace.passes.append(Pass(trace.stage, "shared slab", len(jobs), engine.slots, seconds))

    def counted(kind: str, request: Callable[..., Any]) -> Callable[..., Any]:
        def count(*arguments: Any, **options: Any) -> Any:
            with lock:
                trace.requests[trace.stage, kind] += 1
            return request(*arguments, **options)

        return count

    with ExitStack() as stack:
        stack.enter_context(
            patch.multiple(Engine, stage=stage, map=timed_map, side_by_side=timed_together)
        )
        for kind, names in REQUESTS.items():
            wrapped = {name: counted(kind, getattr(LocalStore, name)) for name in names}
            stack.enter_context(patch.multiple(LocalStore, **wrapped))
        began = time.perf_counter()
        yield trace
        trace.seconds[OUTSIDE] = time.perf_counter() - began - trace.seconds.total()


def stage_row(title: str, stages: Sequence[str], traces: Sequence[Trace]) -> list[str]:
    """Means over the traces."""
    passes = [one for trace in traces for one in trace.passes if one.stage in stages]
    seconds = sum(trace.seconds[stage] for trace in traces for stage in stages)
    alone = seconds - sum(one.seconds for one in passes)
    projected = [alone + sum(one.seconds_on(cores) for one in passes) for cores in MORE_CORES]
    requests = [
        sum(trace.requests[stage, kind] for trace in traces for stage in stages)
        for kind in REQUESTS
    ]
    counts = [len(passes), sum(one.tasks for one in passes), *requests]
    return [
        title,
        *(f"{total / len(traces):.2f} s" for total in (seconds, *projected)),
        f"{alone / seconds:.0%}",
        *(f"{total / len(traces):,.0f}" for total in counts),
    ]


def print_traces(title: str, traces: Sequence[Trace], *, with_requests: bool) -> None:
    stages = list(dict.fromkeys(stage for trace in traces for stage in trace.seconds))
    groups = {stage: [stage] for stage in stages} | {"**all**": stages}
    header = ["Stage", "Time", *(f"On {cores} cores" for cores in MORE_CORES), "Client alone"]
    header += ["Passes", "Tasks", *(REQUESTS if with_requests else ())]
    print_table(
        f"`fit` with {title}, mean of {len(traces)} draws. The times on more cores are projected "
        "from these same tasks.",
        header,
        [stage_row(*group, traces)[: len(header)] for group in groups.items()],
    )


def print_passes(trace: Trace) -> None:
    """Passes whose names differ only in their numbers share a line."""
    alike: dict[str, list[Pass]] = {}
    for one in trace.passes:
        name = "".join(letter for letter in one.name if not letter.isdigit()).strip("-/ ")
        alike.setdefault(f"{one.stage}: {name}", []).append(one)
    rows = []
    for name, passes in alike.items():
        tasks = [one.tasks for one in passes]
        seconds = f"{sum(one.seconds for one in passes):.2f} s"
        rows.append([name, len(passes), min(tasks), max(tasks), seconds])
    header = ["Pass", "Times run", "Fewest tasks", "Most tasks", "Time"]
    print_table("The passes of the first draw:", header, rows)
