"""Python objects as inputs. Their types are told without importing their packages."""

import sys
from pathlib import Path
from typing import Any

import numpy as np

from snugfit_storage.errors import SnugfitError
from snugfit_storage.inputs.arrays.array import Array, Derived, Sliced, from_bfloat16, in_memory
from snugfit_storage.inputs.arrays.column import ArrayColumn
from snugfit_storage.inputs.arrays.csc_coo import Scattered
from snugfit_storage.inputs.arrays.dask_arrays import DaskArray, computed
from snugfit_storage.inputs.arrays.matrices import Csr, Dense, Matrix
from snugfit_storage.inputs.columns import cell_text
from snugfit_storage.inputs.containers import members
from snugfit_storage.inputs.containers.hdf5_nodes import Hdf5Node
from snugfit_storage.inputs.schema import listed, named_columns
from snugfit_storage.inputs.source import TableOptions
from snugfit_storage.inputs.tables.arrow import ArrowObject
from snugfit_storage.inputs.tables.frames import DaskFrame, Frame, is_plain_range
from snugfit_storage.inputs.tables.table import Table

NAME = "the data"


def is_a(value: object, module: str, *classes: str) -> bool:
    """No instance can exist unless its package has been imported."""
    package = sys.modules.get(module)
    return isinstance(value, tuple(getattr(package, c) for c in classes if hasattr(package, c)))


def address_of(value: Any) -> str | None:
    """The path of a Zarr or HDF5 object that other processes could open as well."""
    if is_a(value, "zarr", "Array", "Group") and is_a(value.store, "zarr.storage", "LocalStore"):
        return str(Path(value.store.root, value.path))
    if is_a(value, "h5py", "Dataset", "Group") and value and value.name:
        file, is_plain = value.file, value.file.driver in ("sec2", "windows")
        if file.mode == "r" and is_plain and Path(file.filename).is_file():
            return file.filename + value.name
    return None


def table_of_object(value: Any) -> Table | None:
    if any(is_a(value, module, "Series") for module in ("pandas", "dask.dataframe", "polars")):
        value = value.to_frame()
    if is_a(value, "pandas", "DataFrame"):
        return Frame(value)
    if is_a(value, "dask.dataframe", "DataFrame"):
        return DaskFrame(value)
    if is_a(value, "polars", "LazyFrame"):
        raise SnugfitError("A lazy frame is not read. Pass frame.collect(), or sink it to Parquet.")
    is_table = hasattr(value, "__arrow_c_stream__") and {"schema", "columns"} & {*dir(type(value))}
    return ArrowObject(value) if is_table else None


def matrix_of_object(value: Any, table: TableOptions) -> Matrix:
    if is_a(value, "anndata", "AnnData"):
        return _annotated(value, table)
    if is_a(value, "zarr", "Group") or is_a(value, "h5py", "Group", "Dataset"):
        return members.open_member(Hdf5Node(value, NAME, None), [], table)
    members.refuse_table_options(NAME, table)
    if is_a(value, "xarray", "Dataset"):
        found = {name: item.shape for name, item in value.data_vars.items() if item.ndim > 1}
        value = value[members.choose_matrix(NAME, found, "Pass one of them.")]
    return _labelled(value) if is_a(value, "xarray", "DataArray") else _bare(value)


def _bare(value: Any) -> Matrix:
    if is_a(value, "dask.array", "Array"):
        return DaskArray(NAME, value)
    if is_a(value, "anndata.abc", "CSRDataset", "CSCDataset"):
        return members.matrix_of(Hdf5Node(value.group, NAME, None))
    if is_a(value, "torch", "Tensor") and "sparse" in str(value.layout):
        from scipy.sparse import coo_array

        entries = value.detach().cpu().to_sparse_coo().coalesce()
        value = coo_array((entries.values().double(), tuple(entries.indices())), tuple(value.shape))
    if not is_a(value, "scipy.sparse", "sparray", "spmatrix"):
        return Dense(_numbers(_array_of(NAME, value)))
    if value.ndim != 2:
        raise SnugfitError(f"{NAME} has shape {value.shape}. Reshape it to rows × features.")
    if value.format not in ("csr", "csc", "coo"):
        value = value.tocsr()
    places = value.coords if value.format == "coo" else (value.indices, value.indptr)
    data, first, second = (in_memory(NAME, part) for part in (value.data, *places))
    if value.format == "csr":
        return Csr(NAME, value.shape, data, first, second)
    return Scattered(NAME, value.shape, data, first, second, value.format == "csc")


def _array_of(name: str, value: Any) -> Array:
    if is_a(value, "zarr", "Array") or is_a(value, "h5py", "Dataset"):
        return Sliced(name, value, value.chunks)
    if is_a(value, "torch", "Tensor"):
        value, torch = value.detach().cpu(), sys.modules["torch"]
        if value.dtype == torch.bfloat16:
            return Derived(
                in_memory(name, value.view(torch.int16).numpy().view("u2")), from_bfloat16
            )
    if isinstance(value, list | tuple) and value and is_a(value[0], "torch", "Tensor"):
        return _array_of(name, sys.modules["torch"].stack(list(value)))
    if isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value):
        value = np.ma.filled(value.astype(float), np.nan)
    try:
        return in_memory(name, np.asarray(value))
    except ValueError:
        raise SnugfitError(f"The rows of {name} differ in length. Make them equal.") from None


def _numbers(array: Array) -> Array:
    """Numbers boxed as objects, as `to_numpy` gives for a frame of mixed types."""
    if array.dtype != object or not array.shape:
        return array
    try:
        values = array.read(0, len(array))  # a column of lists gives one array to a row
        return in_memory(array.name, np.array(values if values.ndim > 1 else list(values), float))
    except TypeError, ValueError:
        return array


def _labelled(value: Any) -> Matrix:
    variable = value.variable
    # Asking for its data would load all of an array that is still on disk.
    matrix = _bare(variable.data) if variable.chunks else Dense(Sliced(NAME, variable))
    rows, columns = (value.indexes.get(dimension) for dimension in value.dims[:2])
    ids = None
    if rows is not None and not is_plain_range(rows.to_flat_index().rename(None)):
        ids = column_of_object("the first coordinate", rows, text=True)
    named = columns is not None and value.ndim == 2
    return matrix.annotate(ids, None, named_columns(map(cell_text, columns)) if named else None)


def _annotated(cells: Any, table: TableOptions) -> Matrix:
    """X, or the obsm matrix or layer that `columns` names."""
    others = {**cells.layers, **cells.obsm}
    key = table.columns[0] if table.columns else None
    if len(table.columns or ()) > 1 or table.ignore_columns or key not in (None, *others):
        raise SnugfitError(
            f"For AnnData, `columns` names one obsm matrix or layer: {listed(others)}. "
            "To choose genes, subset the object."
        )
    if key is None and cells.X is None:
        found = {name: value.shape for name, value in others.items()}
        key = members.choose_matrix(
            "the AnnData", found, f"Name one in `columns`. {members.ANNDATA_ADVICE}"
        )
    ids = observation_column(cells, table.id_column, text=True)
    labels = observation_column(cells, table.label_column) if table.label_column else None
    schema = None if key in cells.obsm else named_columns(cells.var_names)
    matrix = _bare(cells.X if key is None else others[key])
    matrix.obs_columns = members.obs_columns(table)
    return matrix.annotate(ids, labels, schema)


def observation_column(cells: Any, name: str | None, text: bool = False) -> ArrayColumn:
    if name is None:
        return column_of_object("obs_names", cells.obs_names, text)
    if name not in cells.obs:
        raise SnugfitError(f"obs has no column '{name}'. It has {listed(cells.obs, 20)}.")
    return column_of_object(f"obs['{name}']", cells.obs[name], text)


def column_of_object(name: str, value: Any, text: bool = False) -> ArrayColumn:
    if is_a(value, "dask.dataframe", "Series") or is_a(value, "dask.array", "Array"):
        value = computed(value)
    if is_a(value, "pandas", "Series", "Index"):
        value = value.to_flat_index().array if is_a(value, "pandas", "Index") else value.array
    if is_a(value, "pandas", "Categorical"):
        names = in_memory(name, np.asarray(value.categories))
        return ArrayColumn(in_memory(name, value.codes), names)
    if isinstance(value, list | tuple):  # NumPy would turn None and numbers into text
        is_boxed = all(
            isinstance(entry, list | np.ndarray) and np.size(entry) == 1 for entry in value
        )
        value = np.fromiter(
            (np.ravel(e)[0] for e in value) if is_boxed else value, object, len(value)
        )
    elif hasattr(value, "isna") and value.isna().any():
        value = value.to_numpy(object)
    return ArrayColumn(_array_of(name, value), text=text)
