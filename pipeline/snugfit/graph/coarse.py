"""Keeping the coarse graph sparse: in diffuse data every patch touches nearly every other."""

import numpy as np
from scipy import sparse

from snugfit.numerics.hashing import hash_uniform
from snugfit_storage.store.records import Record


def edges_per_patch(patches: int) -> int:
    return min(patches // 16, 100)


def thinned(weights: sparse.csr_array, most: int, first_row: int = 0) -> Record:
    """The "rows", "columns" and "weights" of at most that many entries in each row.

    By priority sampling heavy entries stay as they are, and some light ones stand in for the rest.
    So every cut keeps its expected weight.
    """
    entries = weights.tocoo()
    values = entries.data.astype(np.float32)
    places = (entries.row + np.int64(first_row)) * weights.shape[1] + entries.col
    priorities = (values / (1 - hash_uniform(places, 0))).astype(np.float32)
    # Positive floats are in the order of their bits, so one sort ranks the entries of every row.
    ranked = np.sort(entries.row.astype(np.int64) << 32 | priorities.view(np.int32))
    crowded, thresholds = np.diff(weights.indptr) > most, np.full(weights.shape[0], -1, np.float32)
    thresholds[crowded] = ranked[weights.indptr[1:][crowded] - most - 1].astype("i4").view("f4")
    threshold = thresholds[entries.row]
    kept, values = priorities > threshold, np.maximum(values, threshold)
    return {"rows": entries.row[kept], "columns": entries.col[kept], "weights": values[kept]}
