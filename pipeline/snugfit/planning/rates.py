"""The rates of one core, from which the stages estimate their time."""

import functools
import time

import numpy as np

# Fitted to the stage times that `benchmarks/speed.py` prints.
FLOPS = 1.0e11
VALUES = 4.5e8  # through a few NumPy operations and the store
SPARSE_PRODUCTS = 1.6e9  # with the reading of the matrix


@functools.cache
def slowness() -> float:
    """This machine's time for a matrix product, over that at the rate above."""
    matrix, times = np.ones((384, 384), np.float32), []
    for _ in range(60):
        began = time.perf_counter()
        matrix @ matrix
        times.append(time.perf_counter() - began)
    # A faster product says little about the rest of the machine, so it earns no credit.
    return max(1.0, float(np.mean(times[5:])) * FLOPS / (2 * 384**3))
