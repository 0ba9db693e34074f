"""The edges that each node has chosen, as they are stored."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from snugfit_storage.store import Store
from snugfit_storage.store.records import load_record, save_record

# Of its weight, for an edge that only one end has chosen. Such edges run from the thin space
# between clusters into them, and at full weight they tie the clusters together.
ONE_SIDED = 0.3


def edge_type(id_type: np.dtype) -> np.dtype:
    return np.dtype([("target", id_type), ("source", id_type), ("patch", "i4"), ("weight", "f4")])


class EdgeList(NamedTuple):
    sources: np.ndarray  # counted within the block
    targets: np.ndarray
    weights: np.ndarray


@dataclass(frozen=True)
class Edges:
    """Each node's own edges, and the patch of the coarse graph that it belongs to."""

    store: Store

    def of_block(self, block: int) -> EdgeList:
        """K is these and their mirror."""
        ids, weights = self.lists(block)
        real = ids >= 0
        return EdgeList(np.nonzero(real)[0].astype(np.int32), ids[real], weights[real])

    def lists(self, block: int) -> tuple[np.ndarray, np.ndarray]:
        """A row of ids and of weights for each node. Unfilled places have id -1 and weight 0."""
        chosen = load_record(self.store, str(block))
        mutual = load_record(self.store, f"{block}.mutual")["mutual"]
        return chosen["ids"], weakened(chosen["weights"], mutual)

    def radii(self, block: int) -> np.ndarray:
        """Each node's mean squared distance to its neighbours."""
        return load_record(self.store, str(block))["radii"]

    def chosen_ids(self, block: int) -> np.ndarray:
        return load_record(self.store, str(block))["ids"]

    def save_chosen(
        self,
        block: int,
        ids: np.ndarray,
        weights: np.ndarray,
        radii: np.ndarray,
        patches: np.ndarray,
    ) -> None:
        save_record(self.store, str(block), {"ids": ids, "weights": weights, "radii": radii})
        save_record(self.store, f"{block}.patches", {"patches": patches})

    def save_mutual(self, block: int, mutual: np.ndarray) -> None:
        save_record(self.store, f"{block}.mutual", {"mutual": mutual})

    def patches(self, block: int) -> np.ndarray:
        return load_record(self.store, f"{block}.patches")["patches"]


def weakened(weights: np.ndarray, mutual: np.ndarray) -> np.ndarray:
    """`mutual` is a mask or a list of places."""
    lighter = weights * np.float32(ONE_SIDED)
    lighter[mutual] = weights[mutual]
    return lighter
