"""The files that a measured process is given: features and drawn labels, never the truth."""

import argparse
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import zarr
from scipy import sparse

from peak import Measured, measure_python
from public_sets import Matrix, load_set, parser_with_data

CHUNK_ROWS = 4000


@dataclass(frozen=True)
class StagedInput:
    features: Path  # a Zarr array, or a SciPy sparse file
    truth: np.ndarray
    folder: Path

    @classmethod
    def of(cls, features: Matrix | zarr.Array, truth: np.ndarray, folder: Path) -> StagedInput:
        """Copy as many leading rows as `truth` has."""
        rows, columns = len(truth), features.shape[1]
        if isinstance(features, sparse.sparray):
            sparse.save_npz(folder / "features.npz", features[:rows], compressed=False)
            return cls(folder / "features.npz", truth, folder)
        copy = create_rows(folder / "features.zarr", (rows, columns), features.dtype)
        for start in range(0, rows, CHUNK_ROWS):
            block = slice(start, min(start + CHUNK_ROWS, rows))
            copy[block] = features[block]
        return cls(folder / "features.zarr", truth, folder)

    def save_labels(self, labels: np.ndarray) -> Path:
        np.save(self.folder / "labels.npy", labels)
        return self.folder / "labels.npy"

    def fit_process(
        self, labels: np.ndarray, out: Path, options: Sequence[object], timeout: float = math.inf
    ) -> Measured:
        """`snugfit fit`, as a whole process."""
        places = [self.features, "--labels", self.save_labels(labels), "--out", out]
        return measure_python(["-m", "snugfit", "fit", *places, "--quiet", *options], timeout)


def create_rows(path: Path, shape: tuple[int, int], dtype: np.typing.DTypeLike) -> zarr.Array:
    chunks = CHUNK_ROWS, shape[1]
    return zarr.create_array(path, shape=shape, chunks=chunks, dtype=dtype, compressors=None)


def read_features(path: Path, rows: int | None = None) -> Matrix:
    if path.suffix == ".npz":
        return sparse.csr_array(sparse.load_npz(path))[:rows]
    return zarr.open_array(path, mode="r")[:rows]


def parser_with_input(description: str | None) -> argparse.ArgumentParser:
    parser = parser_with_data(description, required=False)
    parser.add_argument("--set", default="mnist", help="the set in --data")
    parser.add_argument("--store", type=Path, help="a Zarr group of X and y, in place of --data")
    parser.add_argument("--rows", type=int, help="use only this many leading rows")
    parser.add_argument("--labels", type=int, default=100, help="labelled rows")
    parser.add_argument("--scratch", type=Path, default=Path(), help="on a disk, not in memory")
    return parser


def stage_input(arguments: argparse.Namespace, folder: Path) -> StagedInput:
    if (arguments.data is None) == (arguments.store is None):
        raise SystemExit("Give one of --data and --store.")
    if arguments.data:
        features, truth = load_set(arguments.data, arguments.set)
    else:
        group = zarr.open_group(arguments.store, mode="r")
        features, truth = group["X"], group["y"][:].astype(np.int64)
        if arguments.rows is None:
            return StagedInput(arguments.store.resolve() / "X", truth, folder)
    return StagedInput.of(features, truth[: arguments.rows], folder)
