"""HDF5 files, among them .h5ad and MATLAB 7.3."""

import os
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from snugfit_storage.errors import SnugfitError, import_extra
from snugfit_storage.inputs.arrays.array import Array, Derived, Reopened, Sliced
from snugfit_storage.inputs.arrays.tiles import Tiles
from snugfit_storage.inputs.containers.nodes import Node
from snugfit_storage.inputs.files import digest, reading, stamp
from snugfit_storage.store import LocalStore, Store


def open_hdf5(file: Store) -> Any:
    import h5py

    with reading(file):
        # No chunk cache: it would hold 8 MiB for each data set.
        return h5py.File(file.path if isinstance(file, LocalStore) else file.open(), rdcc_nbytes=0)


class Hdf5Node(Node):
    """`file` is None for a caller's open object, which may hold writes not yet flushed."""

    def __init__(self, item: Any, name: str, file: Store | None) -> None:
        super().__init__(name, attributes=item.attrs)
        self.item, self.file, self.is_array = item, file, hasattr(item, "dtype")

    def keys(self) -> list[str]:
        return [] if self.is_array else [key for key in self.item if not key.startswith("#")]

    def get(self, key: str) -> Hdf5Node | None:
        with reading(self.name):
            child = None if self.is_array else self.item.get(key)
        if child is None:
            return None
        is_linked = self.file is not None and child.file != self.item.file
        return Hdf5Node(child, f"{self.name}/{key}", None if is_linked else self.file)

    def array(self) -> Array:
        if not self.is_array:
            return super().array()
        dataset = self.item
        array: Array
        matlab = "MATLAB_class" in self.attributes  # it stores n × d as d × n
        if self.file is None:
            array = Sliced(self.name, _decodable(dataset), dataset.chunks, matlab)
        elif (offset := _offset_of_plain_numbers(dataset)) is None:
            array = Hdf5Array(self.name, self.file, dataset.name, matlab)
        else:
            shape = dataset.shape[::-1] if matlab else dataset.shape
            array = Tiles.flat(self.name, shape, dataset.dtype, self.file, offset, matlab)
        is_text = self.attributes.get("MATLAB_class") in (b"char", "char")
        return Derived(array, _matlab_text) if is_text else array


def _matlab_text(rows: np.ndarray) -> np.ndarray:
    return np.array(["".join(map(chr, row)).strip("\0 ") for row in rows.tolist()], object)


def _offset_of_plain_numbers(dataset: Any) -> int | None:
    """Where they start in the file, if they are laid out as NumPy's, bit for bit."""
    from h5py import h5t

    plain = dataset.dtype.kind in "iuf" and dataset.id.get_type() == h5t.py_create(dataset.dtype)
    return dataset.id.get_offset() if plain and dataset.id.get_storage_size() else None


def _sources(dataset: Any) -> list[Store]:
    """The other files of a virtual data set. HDF5 reads one that it cannot find as zeros."""
    found: list[Store] = []
    for source in dataset.virtual_sources() if getattr(dataset, "is_virtual", False) else ():
        if source.file_name == ".":
            continue
        beside, path = Path(dataset.file.filename).parent, Path(source.file_name)
        places = (
            [beside / path, beside / path.name, path] if dataset.file.driver != "fileobj" else []
        )
        file = next(map(LocalStore, filter(os.path.isfile, places)), None)
        if file is None or source.dset_name not in open_hdf5(file):
            raise SnugfitError(
                f"{dataset.name} is a virtual data set, and its source {path}/{source.dset_name} "
                "is not at hand. Put its files side by side on a local disk."
            )
        found.append(file)
    return found


def _decodable(dataset: Any) -> Any:
    if hasattr(dataset, "id"):  # it may be a Zarr array in memory
        from h5py import h5z

        _sources(dataset)
        plan = dataset.id.get_create_plist()
        if not all(h5z.filter_avail(plan.get_filter(i)[0]) for i in range(plan.get_nfilters())):
            import_extra("hdf5plugin", "hdf5", f"The compression of {dataset.name}")
    return dataset


def _open_dataset(file: Store, member: str) -> Any:
    return _decodable(open_hdf5(file)[member])


class Hdf5Array(Reopened):
    def __init__(self, name: str, file: Store, member: str, transposed: bool) -> None:
        super().__init__(name, partial(_open_dataset, file, member), transposed)
        self.files = [file, *_sources(self.array)]

    def fingerprint(self) -> str:
        return digest(*map(stamp, self.files))
