"""The matrix P = D⁻¹K as it is stored: blocks of rows, each in panels of columns."""

from collections.abc import Iterable
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy import sparse

from snugfit.execution.engine import Span, consecutive_groups
from snugfit.numerics.grouping import sorted_runs
from snugfit_storage.store import Store
from snugfit_storage.store.records import Record, load_record, save_record

PANEL_BLOCKS = 2  # a block reads its halo in panels of at most this many blocks' worth of rows
Factor = tuple[float, float]  # (root, scale) stands for scale × (P - root)


class BlockLayout(NamedTuple):
    panels: np.ndarray  # the blocks that each one spans
    send_rows: np.ndarray  # those that the other blocks need, for one block after another
    send_starts: np.ndarray


class BlockWriter:
    """Stores a block of a symmetric K, normalised, as panels of columns.

    Entries come a few blocks of columns at a time, so hubs cannot make a block too large to build.
    """

    def __init__(
        self,
        store: Store,
        block: int,
        block_nodes: np.ndarray,
        degrees: np.ndarray,
        block_rows: int,
    ) -> None:
        self.store, self.block, self.block_nodes = store, block, block_nodes
        self.lonely = degrees == 0  # only where the graph has a single node
        self.degrees, self.panel_rows = degrees + self.lonely, PANEL_BLOCKS * block_rows
        self.needs = np.zeros(len(block_nodes) - 1, np.int64)  # nodes, from each block
        self.panels: list[Span] = []
        self.wanted: list[np.ndarray] = []  # for each block, the nodes that it needs from this one

    def add(
        self, senders: Span, rows: np.ndarray, columns: np.ndarray, weights: np.ndarray
    ) -> None:
        """All entries whose columns lie in the next range of blocks. Repeated ones are summed.

        `rows` count within this block, and `columns` over all nodes.
        """
        size, first = len(self.degrees), self.block_nodes[self.block]
        last_node = self.block_nodes[-1]
        # Each of the block's own nodes gets a column, since a shift needs their values.
        own = np.arange(size if senders[0] <= self.block < senders[1] else 0, dtype=np.int32)
        order, needed, pointers = sorted_runs(np.concatenate([columns, first + own]))
        entries = np.concatenate([weights / self.degrees[rows], self.lonely[own]], dtype=np.float32)
        entries, rows = entries.take(order), np.concatenate([rows, own]).take(order)
        matrix = sparse.csc_array((entries, rows, pointers), (size, len(needed)))
        matrix.sum_duplicates()
        del order, entries, rows

        starts = np.searchsorted(needed, self.block_nodes[senders[0] : senders[1] + 1])
        self.needs[slice(*senders)] = np.diff(starts)
        # By symmetry, the nodes that another block needs are those with an edge into it.
        for low, high in pairwise(matrix.indptr[starts]):
            touched = np.zeros(size, bool)
            touched[matrix.indices[low:high]] = True
            self.wanted.append(np.flatnonzero(touched).astype(np.int32))
        for low, high in consecutive_groups(np.diff(starts), self.panel_rows):
            part = matrix[:, starts[low] : starts[high]]
            nodes = needed[starts[low] : starts[high]]
            part.eliminate_zeros()
            has_own = low <= self.block - senders[0] < high
            panel = {
                "data": part.data,
                "indices": part.indices,
                "indptr": part.indptr,
                "rows": size,
                "own": np.searchsorted(nodes, first) if has_own else -1,
                "nodes": nodes.astype(np.min_scalar_type(last_node)),
            }
            save_record(self.store, f"{self.block}.{len(self.panels)}", panel)
            self.panels.append((senders[0] + low, senders[0] + high))

    def finish(self) -> np.ndarray:
        """Return the count of nodes that this block needs from each."""
        starts = np.cumsum([0, *map(len, self.wanted)])
        layout = BlockLayout(np.array(self.panels), np.concatenate(self.wanted), starts)
        save_record(self.store, f"{self.block}.degrees", {"degrees": self.degrees})
        save_record(self.store, str(self.block), layout._asdict())
        return self.needs


def block_degrees(store: Store, block: int) -> np.ndarray:
    return load_record(store, f"{block}.degrees")["degrees"]


def block_layout(store: Store, block: int) -> BlockLayout:
    return BlockLayout(**load_record(store, str(block)))


def load_panel(store: Store, block: int, panel: int) -> Record:
    """A CSC matrix, the "nodes" that its columns stand for, and where the block's "own" begin.

    SciPy multiplies by it over twice as fast as by CSR, where each sum waits for the one before.
    """
    return load_record(store, f"{block}.{panel}")


def block_product(
    factor: Factor, parts: Iterable[tuple[Record, np.ndarray]], out: np.ndarray | None = None
) -> np.ndarray:
    """One block of the factor times a tall matrix, from each panel and the rows of its nodes.

    Those rows are overwritten.
    """
    root, scale = factor
    total = None
    for panel, halo in parts:
        entries = panel["data"], panel["indices"], panel["indptr"]
        product = sparse.csc_array(entries, (panel["rows"], len(halo))) @ halo
        if (first := panel["own"]) >= 0:
            own = halo[first : first + len(product)]
            product -= np.multiply(own, np.float32(root), out=own)
            del own
        total = product if total is None else np.add(total, product, out=total)
        del panel, halo, entries, product
    assert total is not None
    return np.multiply(total, np.float32(scale), out=total if out is None else out)


def matrix_bytes(nodes: int, neighbors: int) -> int:
    """An entry for each end of an edge and for the diagonal, each with its column's node."""
    return nodes * (12 * (2 * neighbors + 3) + 4 * neighbors)
