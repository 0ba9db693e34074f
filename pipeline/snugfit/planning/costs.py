"""The disk and the time of each stage. Disk is an upper bound; time is an estimate."""

import functools
import time
from dataclasses import dataclass

import numpy as np

from snugfit.graph.search import question_bytes
from snugfit.options import ModelOptions
from snugfit.planning.needs import node_block_rows
from snugfit.planning.plans import ExecutionPlan, ModelPlan, Workload
from snugfit.preparation.sampling import sample_rows
from snugfit.solvers.lanczos import FIRST_DEGREE
from snugfit.solvers.lank import block_width, patch_count
from snugfit.solvers.nystrom import inner_rank
from snugfit.solvers.spgd_svt import feature_count

ID_BYTES = 48
EXTENSION_PROBES = 4  # where a budget keeps rows out of the graph
# One core's rates, fitted to the stage times that `benchmarks/speed.py` prints.
FLOPS = 1.0e11
VALUES = 6e8  # through a few NumPy operations and the store
SPARSE_PRODUCTS = 1.6e9


@dataclass(frozen=True)
class Footprint:
    """Bytes on disk, at the worst that the data could bring."""

    model: ModelPlan
    work: Workload
    options: ModelOptions
    block_rows: int
    copy_input: bool

    @property
    def blocks(self) -> int:
        return -(-self.work.rows // self.block_rows)

    @property
    def node_blocks(self) -> int:
        return 1 + 2 * (self.model.graph_rows - 1) // node_block_rows(self.model, self.block_rows)

    @property
    def halo_column(self) -> int:
        """One column's halos: no node is sent to more blocks than it has neighbours."""
        return 4 * self.model.graph_rows * min(self.node_blocks, 1 + 2 * self.model.neighbors)

    @property
    def wave_block(self) -> int:
        """What one block of rows has in flight while the graph's values are brought to it."""
        model, rows = self.model, min(self.block_rows, self.work.rows)
        if model.graph_rows == self.work.rows:
            return rows * (4 + 4 * model.components)
        return rows * extension_disk(
            model, self.work.dimensions, self.node_blocks, EXTENSION_PROBES
        )

    def stages(self, halo_bytes: int, wave_blocks: int) -> dict[str, int]:
        model, work, p = self.model, self.work, self.work.dimensions
        n, nodes, k = (
            work.rows + min(work.rows, self.block_rows) // 2,
            model.graph_rows,
            model.neighbors + 1,
        )
        kept = 10**6 + (self.copy_input or work.settled) * work.staging_disk
        sampled = sample_rows((work.rows, work.columns), work.sparse_values) * work.values_per_row
        disk = {"copy": kept, "sample": kept + 12 * sampled}
        kept += (
            n * (4 * p + ID_BYTES * work.has_ids)
            + 8 * min(work.columns, 2**16) * (p + 6)
            + 10**4 * p
        )
        disk["reduce"] = kept
        if nodes:
            width = block_width(model.components)
            kept += nodes * (4 * p + 48)
            disk["index"] = kept + nodes * (4 * p + 12)
            asked = question_bytes(p, model.probed_cells) + 12 * k + 4
            graph = nodes * 52 * k + 16 * patch_count(nodes, model.components) * (width + 200)
            asking = nodes * (12 * k + asked * min(self.node_blocks - 1, model.probes))
            disk["neighbours"] = kept + max(asking, graph + 24 * k * nodes)
            solving = (
                6 * 4 * nodes * width
                + 2 * halo_bytes
                + 8 * (4 * width) ** 2 * (self.node_blocks + model.iterations // 2)
            )
            disk["eigenpairs"] = kept + graph + solving
            kept += 4 * nodes * model.components
            if self.options.keep_graph:
                disk["keep graph"] = kept + graph + 100 * (k * nodes + n)
                kept += 24 * (k * nodes + n) + 2**22
        if model.landmarks:
            inner = inner_rank(model.landmarks, model.rank)
            small = (
                8
                * max(inner, model.rank + feature_count(model.rank)) ** 2
                * min(self.blocks, 16 + self.blocks * 2 * model.kernel_rows // work.rows)
            )
            if model.method == "sock":
                small = 2 * small + 4 * model.kernel_rows * (p + 2 * model.rank)
                small += 12 * model.rank**2 * model.iterations
            kept += 8 * model.landmarks * (p + model.rank)
            disk["kernel"] = kept + small * (model.method != "exact")
        kept += 4 * n * model.columns
        disk["virtual samples"] = kept + (wave_blocks * self.wave_block if nodes else 0)
        disk["classify"] = kept + classifying_disk(work, model.columns, n)
        return disk


def extension_disk(model: ModelPlan, dimensions: int, node_blocks: int, probes: int) -> int:
    """For one row: its questions with their answers, or its requests with their values."""
    k, reached = model.neighbors, min(node_blocks, probes)
    asking = reached * (question_bytes(dimensions, probes) + 12 * k + 4)
    return max(asking, 13 * k + min(reached, k) * (4 + 4 * model.components))


def classifying_disk(work: Workload, columns: int, rows: int) -> int:
    width = columns + work.dimensions + min(work.labels, 2048)
    small = 8 * width * (width + 4 * work.classes) * (1 + work.labels // 8192)
    return (
        4 * rows * (work.classes + 1)
        + 4 * work.labels * (columns + work.dimensions + 8)
        + small
        + 2**22
    )


def stage_seconds(
    model: ModelPlan, work: Workload, execution: ExecutionPlan, threads: dict[str, int]
) -> dict[str, float]:
    n, d, p = work.rows, work.values_per_row, work.dimensions
    nodes, k, width = model.graph_rows, model.neighbors, block_width(model.components)
    projecting = 2 * d * p / (SPARSE_PRODUCTS * 4 if work.sparse_values else FLOPS)

    def kernel(landmarks: int, rank: int) -> float:
        return landmarks * (2 * (p + rank) / FLOPS + 0.6 / VALUES)

    def searching(probes: int) -> float:
        return min(nodes, probes * model.cell_rows * 1.25 + 800) * (2 * p / FLOPS + 0.9 / VALUES)

    steps = min(model.iterations, 60) if model.method == "sock" else 0
    solving = kernel(model.landmarks, 0) + kernel(model.landmarks, 3 * model.rank)
    solving += steps * (20 * model.rank**2 / FLOPS + 8 * model.rank / VALUES)
    bringing = 3 * model.components / VALUES
    if 0 < nodes < n:
        bringing = 3 * bringing + searching(EXTENSION_PROBES)
    spread = {
        "reduce": n * (0.4 * d / VALUES + projecting * (p < work.columns) + p / VALUES),
        "index": nodes * 20 * p / VALUES,
        "neighbours": nodes * (searching(model.probed_cells) + (150 * k + 10 * p) / VALUES),
        "eigenpairs": nodes * width * (FIRST_DEGREE + 5) * 1.5 * k / SPARSE_PRODUCTS,
        "keep graph": nodes * 150 * k / VALUES,
        "kernel": model.kernel_rows * solving,
        "virtual samples": n
        * (bringing + kernel(model.landmarks, model.rank) + model.columns / VALUES),
        "classify": n * (kernel(min(work.labels, 1024), work.classes) + model.columns / VALUES),
    }
    sampled = sample_rows((n, work.columns), work.sparse_values)
    serial = {
        "copy": 10 * n * d / VALUES,
        "sample": sampled * (8 * projecting + 10 * d / VALUES),
        "eigenpairs": 0.1 + 2e-6 * patch_count(nodes, model.components) * width,
        "kernel": 20 * model.landmarks**3 / FLOPS + steps * 0.03,
        "classify": 0.05 + 100 * min(work.labels, 1024) ** 3 / FLOPS,
    }
    processes = max(1, execution.workers)
    return {
        name: serial.get(name, 0)
        + spread.get(name, 0) / min(slots * processes, -(-n // execution.block_rows))
        for name, slots in threads.items()
    }


@functools.cache
def slowness() -> float:
    """This machine's time for a matrix product, over that at the rate above."""
    matrix, times = np.ones((384, 384), np.float32), []
    for _ in range(30):
        began = time.perf_counter()
        matrix @ matrix
        times.append(time.perf_counter() - began)
    # A faster product says little about the rest of the machine, so it earns no credit.
    return max(1.0, float(np.mean(times[5:])) * FLOPS / (2 * 384**3))
