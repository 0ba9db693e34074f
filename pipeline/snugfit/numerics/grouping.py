"""Putting whole numbers into groups."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np


def positions_by_key(keys: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Each distinct key, ascending, with the positions that hold it."""
    if not len(keys):
        return iter(())
    lowest = keys.min()
    narrow = (keys - lowest).astype(np.min_scalar_type(keys.max() - lowest))  # sorts by radix
    order = np.argsort(narrow, kind="stable")
    ordered = keys[order]
    cuts = [0, *(np.flatnonzero(ordered[1:] != ordered[:-1]) + 1).tolist(), len(keys)]
    return ((int(ordered[a]), order[a:b]) for a, b in pairwise(cuts))


def ranges_holding(starts: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    """For numbers from 0 to below the last of the ascending `starts`, the range that each is in."""
    if starts[-1] > 8 * numbers.size:
        return np.searchsorted(starts, numbers, "right").astype(np.int32) - 1
    # A table is several times as fast as bisection.
    ranges = np.arange(len(starts) - 1, dtype=np.min_scalar_type(len(starts)))
    return np.repeat(ranges, np.diff(starts)).take(numbers).astype(np.int32)
