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


def sorted_runs(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The stable order of keys that are not negative, the distinct ones, and where each begins.

    The last of those starts is the end. Sorting keys with their positions in the low bits is
    several times as fast as `argsort`.
    """
    bits = len(keys).bit_length()
    packed = np.left_shift(keys, bits, dtype=np.int64)
    packed |= np.arange(len(keys))
    packed.sort()
    order = packed & (2**bits - 1)
    packed >>= bits
    is_first = np.ones(len(keys) + 1, bool)
    np.not_equal(packed[1:], packed[:-1], out=is_first[1:-1])
    starts = np.flatnonzero(is_first).astype(np.int32)
    return order, packed.take(starts[:-1]), starts


def ranges_holding(starts: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    """For numbers from 0 to below the last of the ascending `starts`, the range that each is in."""
    if starts[-1] > 8 * numbers.size:
        return np.searchsorted(starts, numbers, "right").astype(np.int32) - 1
    # A table is several times as fast as bisection.
    ranges = np.arange(len(starts) - 1, dtype=np.min_scalar_type(len(starts)))
    return np.repeat(ranges, np.diff(starts)).take(numbers).astype(np.int32)
