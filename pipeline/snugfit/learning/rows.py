"""What the experts see of a row."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from snugfit.embedding.model import Model
from snugfit.embedding.pool import Links
from snugfit.numerics.distances import bounded, unit_rows
from snugfit.preparation import kinds
from snugfit.preparation.wide import WideLayout
from snugfit_storage.inputs.source import Rows
from snugfit_storage.run import schema
from snugfit_storage.store import Store
from snugfit_storage.store.rowarray import RowArray

LONGEST = 5.0  # of a table's row, in typical lengths. Stored runs rely on it.


class Geometry(NamedTuple):
    """How stored rows become features of about unit length."""

    leading: int  # columns of the virtual samples that the experts use
    sample_scale: float
    point_scale: float  # 0 where rows count by direction alone
    wide: WideLayout

    @classmethod
    def of(cls, model: Model) -> Geometry:
        is_table = model.reduction.kind == kinds.TABLE
        point_scale = (2 / model.data_summary.spread) ** 0.5 if is_table else 0.0
        sample_scale = 2**0.5 if model.graph and model.kernel else 1.0
        return cls(len(model.eigenvalues), sample_scale, point_scale, model.reduction.wide)


@dataclass(frozen=True)
class Batch:
    """Some rows as they are stored, and the views of them that experts take."""

    geometry: Geometry
    leading_samples: np.ndarray
    reduced: np.ndarray
    packed_links: np.ndarray
    packed_wide: np.ndarray

    def __len__(self) -> int:
        return len(self.reduced)

    def __getitem__(self, rows: slice | np.ndarray) -> Batch:
        arrays = self.leading_samples, self.reduced, self.packed_links, self.packed_wide
        return Batch(self.geometry, *(array[rows] for array in arrays))

    @property
    def width(self) -> int:
        return self.packed_wide.shape[1]

    @property
    def samples(self) -> np.ndarray:
        return self.leading_samples * np.float32(self.geometry.sample_scale)

    @cached_property
    def directions(self) -> np.ndarray:
        return unit_rows(self.reduced)

    @cached_property
    def points(self) -> np.ndarray:
        if not self.geometry.point_scale:
            return self.directions
        return bounded(self.reduced * np.float32(self.geometry.point_scale), LONGEST)

    @cached_property
    def columns(self) -> Rows:
        """Every scaled column, if the run has them. Rows of a narrow table are not projected."""
        wide = self.geometry.wide
        return wide.decode(self.packed_wide) if wide.width else self.reduced

    @cached_property
    def links(self) -> Links:
        return Links.of(self.packed_links)

    def view(self, name: str) -> Rows:
        return getattr(self, str(name))


@dataclass(frozen=True)
class RowArrays:
    geometry: Geometry
    samples: RowArray
    reduced: RowArray
    links: RowArray
    wide: RowArray | None

    @classmethod
    def open(
        cls, model: Model, samples: RowArray, home: Store, links: Store | None = None
    ) -> RowArrays:
        """`home` holds the reduced and the wide rows, and the links unless those lie elsewhere."""
        wide = RowArray.open(home / schema.WIDE_ROWS) if model.reduction.wide.width else None
        reduced = RowArray.open(home / schema.REDUCED_ROWS)
        linked = RowArray.open((links or home) / schema.LINKS)
        return cls(Geometry.of(model), samples, reduced, linked, wide)

    def __getitem__(self, rows: slice | np.ndarray) -> Batch:
        reduced = self.reduced[rows]
        wide = reduced[:, :0] if self.wide is None else self.wide[rows]
        samples = self.samples[rows, : self.geometry.leading]
        return Batch(self.geometry, samples, reduced, self.links[rows], wide)
