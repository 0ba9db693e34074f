"""What a job may use, and whether a piece of work fits in it.

reserved: the process before any work. projected: what a stage's formulas add up to.
allowed: the budget. measured: what the meter then saw.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

from snugfit.execution.cluster import SPILL_FRACTION
from snugfit.units import memory_refusal, size_text
from snugfit_storage.errors import BudgetError

# Library code that is paged in as it first runs, and the buffers that each BLAS keeps per thread.
WARM_UP = 16 * 10**6
PER_THREAD = 3 * 10**6
# With an arena for each thread, glibc keeps more of what was freed.
SLACK_IN_OUR_PROCESS, SLACK_ELSEWHERE = 1.15, 1.4
IDLE_WORKER = 175 * 10**6


@dataclass(frozen=True)
class Need:
    """The bytes of a stage. Its small problems are solved between its passes, not during them."""

    task: int = 0
    driver: int = 0
    held: int = 0  # by the driver, throughout
    sent: int = 0  # of the model, with each task that goes to a worker


@dataclass(frozen=True)
class Resources:
    memory: int
    reserved: int
    threads: int  # in each process that runs tasks
    slack: float  # what the allocator holds for each byte in use
    workers: int = 0  # none where tasks run in this process
    measured_worker_room: int | None = None  # on a cluster that is not ours to size

    @property
    def budget(self) -> dict[str, int]:
        return {"memory": self.memory, "reserved": self.reserved}

    @property
    def spare(self) -> int:
        return self.memory - self.reserved - WARM_UP

    @property
    def driver_room(self) -> int:
        if not self.workers or self.measured_worker_room is not None:
            return self.spare
        return (self.spare - self.workers * IDLE_WORKER) // (1 + min(self.workers, 4))

    @property
    def worker_limit(self) -> int:
        return (self.spare - self.driver_room) // self.workers

    @property
    def worker_room(self) -> int:
        if self.measured_worker_room is not None:
            return self.measured_worker_room - WARM_UP
        return self.worker_limit - IDLE_WORKER

    def slots(self, need: Need) -> int:
        """The tasks that one process can run at once. Zero if the stage does not fit."""
        room = self.driver_room - need.held
        if self.slack * need.driver + PER_THREAD > room:
            return 0
        room = self.worker_room if self.workers else room
        return max(0, min(self.threads, int(room // self.task_bytes(need))))

    def task_bytes(self, need: Need) -> float:
        return self.slack * need.task + PER_THREAD + (need.sent if self.workers else 0)

    def projected(self, need: Need) -> int:
        """The peak of all that the budget covers."""
        tasks = self.task_bytes(need) * self.slots(need)
        own, driver = self.reserved + WARM_UP + need.held, self.slack * need.driver + PER_THREAD
        if not self.workers:
            return int(own + max(tasks, driver))
        if self.measured_worker_room is not None:
            return int(own + driver)
        return int(own + driver + self.workers * (IDLE_WORKER + tasks))


def within_memory[Found](
    resources: Resources, attempt: Callable[[Resources], Found | None], work: str, hint: str = ""
) -> Found:
    """What `attempt` finds, or a refusal that names the smallest budget with which it would."""
    if (found := attempt(resources)) is not None:
        return found
    ample = 2**56
    if resources.measured_worker_room is not None and not attempt(replace(resources, memory=ample)):
        room = resources.measured_worker_room
        enough = _smallest(
            lambda r: attempt(replace(resources, memory=ample, measured_worker_room=r))
        )
        raise BudgetError(
            f"The workers have too little memory for {work}. Raise each one's memory_limit by "
            f"{size_text((enough - room) / SPILL_FRACTION + 5e6)}.{hint}"
        )
    enough = _smallest(lambda memory: attempt(replace(resources, memory=memory)))
    raise memory_refusal(work, enough, hint)


def _smallest(works: Callable[[int], object]) -> int:
    low, high = 2**20, 2**56
    while high - low > max(2**18, low // 1000):
        middle = math.isqrt(low * high)
        low, high = (low, middle) if works(middle) else (middle, high)
    return high
