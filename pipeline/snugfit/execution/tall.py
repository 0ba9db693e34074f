"""Tall matrices: a few columns, in row blocks that stay in the store."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from snugfit.execution.engine import Engine
from snugfit_storage.store import Store
from snugfit_storage.store.records import load_record, save_record


class Tall(Protocol):
    @property
    def columns(self) -> int: ...

    def read(self, block: int, columns: slice = ...) -> np.ndarray: ...


@dataclass(frozen=True)
class StoredTall:
    """Each block is kept as slabs of `slab` columns, so that columns can be worked on apart."""

    store: Store
    columns: int
    slab: int

    def write(self, block: int, values: np.ndarray, first_column: int = 0) -> None:
        for start in range(0, values.shape[1], self.slab):
            key = f"{block}.{(first_column + start) // self.slab}"
            save_record(self.store, key, {"values": values[:, start : start + self.slab]})

    def read(self, block: int, columns: slice = slice(None)) -> np.ndarray:
        """`columns` must start and end with a slab."""
        starts = range(self.columns)[columns][:: self.slab]
        slabs = [load_record(self.store, f"{block}.{s // self.slab}")["values"] for s in starts]
        return slabs[0] if len(slabs) == 1 else np.hstack(slabs)


@dataclass(frozen=True)
class Combination:
    """[parts side by side] @ coefficients, formed when it is read."""

    parts: Sequence[Tall]
    coefficients: np.ndarray

    @property
    def columns(self) -> int:
        return self.coefficients.shape[1]

    def read(self, block: int, columns: slice = slice(None)) -> np.ndarray:
        ends = np.cumsum([part.columns for part in self.parts])
        weights = np.split(self.coefficients[:, columns].astype(np.float32), ends[:-1])
        total = self.parts[0].read(block) @ weights[0]
        for part, weight in zip(self.parts[1:], weights[1:], strict=True):
            total += part.read(block) @ weight
        return total


def materialise(engine: Engine, name: str, tall: Tall, blocks: int, slab: int) -> StoredTall:
    stored = StoredTall(engine.scratch / name, tall.columns, slab)
    engine.map(name, functools.partial(_copy_block, tall, stored), range(blocks))
    return stored


def _copy_block(source: Tall, target: StoredTall, block: int) -> None:
    target.write(block, source.read(block))
