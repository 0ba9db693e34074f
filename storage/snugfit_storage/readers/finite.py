"""Finding NaN and infinity."""

from __future__ import annotations

import numpy as np

from snugfit_storage.source import Rows


def first_nonfinite(rows: Rows) -> tuple[int, int] | None:
    """Row and column of the first value that is NaN or infinite."""
    values = rows if isinstance(rows, np.ndarray) else rows.data
    if values.dtype.kind != "f":
        return None
    # NumPy tests half floats one by one. Their exponent bits tell the same much faster.
    half = values.dtype == np.float16
    finite = values.view(np.uint16) & 0x7C00 != 0x7C00 if half else np.isfinite(values)
    if finite.all():
        return None
    first = int(finite.argmin())
    if isinstance(rows, np.ndarray):
        return divmod(first, rows.shape[1])
    return int(np.searchsorted(rows.indptr, first, "right")) - 1, int(rows.indices[first])
