"""The moment and the memory from which a call's budgets count."""

import atexit
import gc
import importlib.util
import os
import sys
import time
from dataclasses import dataclass
from typing import ClassVar

from snugfit.execution.memory import available_bytes, resident_bytes, share_one_arena
from snugfit.units import memory_refusal

USUAL_THRESHOLD, WHILE_IMPORTING = gc.get_threshold()[0], 100_000


def _defer_numpy_tools() -> None:
    """SciPy touches all of NumPy's submodules. These two bring pytest and a Fortran parser."""
    import numpy

    for name in ("numpy.testing", "numpy.f2py"):
        if name not in sys.modules and (spec := importlib.util.find_spec(name)) and spec.loader:
            spec.loader = importlib.util.LazyLoader(spec.loader)
            sys.modules[name] = module = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(module)
            setattr(numpy, name.removeprefix("numpy."), module)


@dataclass(frozen=True)
class Caller:
    started: float
    baseline: int  # resident bytes that are the caller's and not ours

    _whole_process: ClassVar[Caller | None] = None

    @classmethod
    def own_the_process(cls) -> None:
        """For the command line, whose budgets cover the interpreter too."""
        share_one_arena()
        for pool in ("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS"):  # they would start, and sit idle
            os.environ[pool] = "1"
        # Collections while importing and at the exit would walk every module's objects for nothing.
        gc.set_threshold(WHILE_IMPORTING)
        atexit.register(gc.freeze)
        _defer_numpy_tools()
        cls._whole_process = cls(time.monotonic() - time.process_time(), 0)

    def has_imported(self) -> None:
        if self is self._whole_process:
            gc.freeze()
            gc.set_threshold(USUAL_THRESHOLD)

    def used(self) -> int:
        return max(0, resident_bytes() - self.baseline)

    def allowed(self, memory: int | None) -> int:
        """The budget, or by default half of what is available."""
        return memory or (available_bytes() + self.used()) // 2

    def room(self, memory: int | None) -> int:
        return self.allowed(memory) - self.used()

    def require_room(self, memory: int | None, needed: int, work: str) -> int:
        """The room that is left, or a refusal that names the budget which would give enough."""
        room = self.room(memory)
        if needed > room:
            raise memory_refusal(work, self.allowed(memory) + needed - room)
        return room

    @classmethod
    def now(cls) -> Caller:
        return cls._whole_process or cls(time.monotonic(), resident_bytes())
