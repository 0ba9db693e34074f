"""Python objects as inputs. Their types are told without importing their packages."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from snugfit_storage.errors import SnugfitError
from snugfit_storage.readers.arrays import Array, Sliced, in_memory
from snugfit_storage.readers.columns import ArrayColumn
from snugfit_storage.readers.matrices import Csr, Dense, Matrix
from snugfit_storage.readers.scattered import Scattered


def is_a(value: object, module: str, *classes: str) -> bool:
    """No instance can exist unless its package has been imported."""
    package = sys.modules.get(module)
    return isinstance(value, tuple(getattr(package, c) for c in classes if hasattr(package, c)))


def array_of(name: str, value: Any) -> Array:
    if is_a(value, "zarr", "Array") or is_a(value, "h5py", "Dataset"):
        return Sliced(name, value, value.chunks)
    if isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value):
        value = np.ma.filled(value.astype(float), np.nan)
    try:
        return in_memory(name, np.asarray(value))
    except ValueError:
        raise SnugfitError(f"The rows of {name} differ in length. Make them equal.") from None


def matrix_of_object(name: str, value: Any) -> Matrix:
    if not is_a(value, "scipy.sparse", "sparray", "spmatrix"):
        return Dense(array_of(name, value))
    if value.ndim != 2:
        raise SnugfitError(f"{name} has shape {value.shape}. Reshape it to rows × features.")
    if value.format not in ("csr", "csc", "coo"):
        value = value.tocsr()
    places = value.coords if value.format == "coo" else (value.indices, value.indptr)
    data, first, second = (in_memory(name, part) for part in (value.data, *places))
    if value.format == "csr":
        return Csr(name, value.shape, data, first, second)
    return Scattered(name, value.shape, data, first, second, value.format == "csc")


def column_of_object(name: str, value: Any) -> ArrayColumn:
    if isinstance(value, list | tuple):
        return ArrayColumn(in_memory(name, np.array(value, object)))
    return ArrayColumn(array_of(name, value))
