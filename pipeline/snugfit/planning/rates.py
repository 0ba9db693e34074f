"""The rates of one core, from which the stages estimate their time."""

import functools
import time
from collections.abc import Callable

import numpy as np

from snugfit.numerics.hashing import hash_uniform

# Fitted to the stage times that `benchmarks/speed.py` prints.
FLOPS = 1.0e11
VALUES = 4.5e8  # through a few NumPy operations and the store
SPARSE_PRODUCTS = 1.6e9  # with the reading of the matrix
SHUFFLED_VALUES = 1.3e8  # through the second probe below
WORTH_PROBING = 3  # seconds of work


@functools.cache
def slowness() -> float:
    """This machine's time over that at the rates above, by the slower of two short probes."""
    matrix = np.ones((384, 384), np.float32)
    values = hash_uniform(np.arange(2**16), 0).astype(np.float32)
    places = (values * (len(values) - 1)).astype(np.intp)
    product = _seconds(lambda: matrix @ matrix)
    shuffle = _seconds(lambda: np.exp(values.take(places)).reshape(-1, 64).argsort(axis=1))
    # Fast probes say little about the rest of the machine, so they earn no credit.
    return max(1.0, product * FLOPS / (2 * 384**3), shuffle * SHUFFLED_VALUES / len(values))


def _seconds(probe: Callable[[], object]) -> float:
    times = []
    for _ in range(24):
        began = time.perf_counter()
        probe()
        times.append(time.perf_counter() - began)
    return float(np.median(times))
