"""Wall time and peak resident memory of a command with all its descendants.

python benchmarks/peak.py [--timeout SECONDS] COMMAND ...

The peak is the larger of the tree's sampled sum and the exact high-water mark of its largest
process. The result is JSON on stdout; the command's own stdout is dropped.
"""

import argparse
import json
import math
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

import psutil

SAMPLE_SECONDS = 0.02
SAMPLES_PER_LISTING = 10  # finding descendants reads every process, which would slow the command


@dataclass(frozen=True)
class Measured:
    seconds: float
    peak: int
    failure: str | None


def measure_python(arguments: Sequence[object], timeout: float = math.inf) -> Measured:
    """Run Python with these arguments, in the benchmarks' folder.

    A child's high-water mark starts at its parent's, so a small process stands between.
    """
    launcher = [sys.executable, __file__, "--timeout", str(timeout)]
    command = [*launcher, sys.executable, *map(str, arguments)]
    ended = subprocess.run(command, cwd=Path(__file__).parent, capture_output=True, text=True)
    if not ended.stdout:
        raise RuntimeError(ended.stderr)
    measured = Measured(**json.loads(ended.stdout))
    if measured.failure:
        print(ended.stderr[-2000:], end="", file=sys.stderr)
    return measured


class TreeWatcher(threading.Thread):
    """Samples a process tree, and ends it at the deadline."""

    def __init__(self, root: psutil.Process, deadline: float) -> None:
        super().__init__(daemon=True)
        self.root, self.deadline = root, deadline
        self.ended = threading.Event()
        self.peak, self.timed_out = 0, False

    def run(self) -> None:
        previous = samples = 0
        while not self.ended.wait(SAMPLE_SECONDS):
            if time.perf_counter() > self.deadline:
                self.timed_out = True
                for process in self._tree():
                    with suppress(psutil.Error):
                        process.kill()
                return
            if samples % SAMPLES_PER_LISTING == 0:
                tree = self._tree()
            total = 0
            for process in tree:
                with suppress(psutil.Error):
                    memory = process.memory_info()
                    total += memory.rss
                    self.peak = max(self.peak, getattr(memory, "peak_wset", 0))  # Windows
            # Between fork and exec a child shows its parent's pages, so a sum must be seen twice.
            self.peak = max(self.peak, min(total, previous))
            previous, samples = total, samples + 1

    def _tree(self) -> list[psutil.Process]:
        with suppress(psutil.Error):
            return [self.root, *self.root.children(recursive=True)]
        return []


def high_water_mark() -> int:
    """Of the largest descendant that has ended, where the system keeps one."""
    if sys.platform == "win32":
        return 0
    import resource

    unit = 1 if sys.platform == "darwin" else 1024
    return unit * resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss


def watch(command: Sequence[str], timeout: float) -> Measured:
    began = time.perf_counter()
    child = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    watcher = TreeWatcher(psutil.Process(child.pid), began + timeout)
    watcher.start()
    status = child.wait()
    seconds = time.perf_counter() - began
    watcher.ended.set()
    watcher.join()
    failure = {0: None, 2: "refused"}.get(status, f"exit status {status}")
    if watcher.timed_out:
        failure = f"stopped after {timeout:g} s"
    return Measured(seconds, max(watcher.peak, high_water_mark()), failure)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--timeout", type=float, default=math.inf, metavar="SECONDS")
    parser.add_argument("command", nargs=argparse.REMAINDER)
    arguments = parser.parse_args()
    if not arguments.command:
        parser.error("name a command")
    measured = watch(arguments.command, arguments.timeout)
    print(json.dumps(asdict(measured)))
    sys.exit(measured.failure is not None)


if __name__ == "__main__":
    main()
