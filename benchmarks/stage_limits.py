"""The least time that each stage of a run could take at this machine's measured rates."""

import math
import os
import timeit
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from scipy import sparse

from markdown_table import print_table
from snugfit.embedding.lank import subspace_columns
from snugfit.preparation.sampling import sample_rows
from snugfit.solvers.spgd_svt import feature_count


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else psutil.cpu_count()


def best_seconds(action: Callable[[], object], repeats: int = 5) -> float:
    return min(timeit.repeat(action, number=1, repeat=repeats))


def machine_rates(folder: Path) -> dict[str, float]:
    """A second's worth, on all cores: float32 operations, sparse multiply-adds, bytes of disk."""
    rng, cores = np.random.default_rng(0), usable_cores()
    square = rng.random((2000, 2000), np.float32)
    graph = sparse.random_array((16_000, 16_000), density=1e-3, format="csr", dtype=np.float32)
    vectors = rng.random((16_000, 64), np.float32)
    with ThreadPoolExecutor(cores) as pool:
        products = best_seconds(lambda: list(pool.map(graph.dot, [vectors] * 8 * cores)))

    def write_and_read() -> None:
        """Through the page cache, as a run's scratch goes."""
        with (folder / "disk-rate").open("w+b") as file:
            for _ in range(16):
                file.write(square)
            file.seek(0)
            while file.readinto(square):
                pass
        (folder / "disk-rate").unlink()

    return {
        "GEMM": 2 * len(square) ** 3 / best_seconds(lambda: square @ square),
        "sparse": 8 * cores * graph.nnz * vectors.shape[1] / products,
        "disk": 2 * 16 * square.nbytes / best_seconds(write_and_read, 3),
    }


@dataclass(frozen=True)
class StoredInput:
    row_bytes: float
    sparse_values: float | None  # per row

    @classmethod
    def of(cls, first_rows: np.ndarray | sparse.csr_array) -> StoredInput:
        if isinstance(first_rows, np.ndarray):
            return cls(first_rows[0].nbytes, None)
        values = first_rows.nnz / first_rows.shape[0]
        return cls(values * (first_rows.data.itemsize + first_rows.indices.itemsize), values)


def stage_work(attributes: dict[str, Any], stored: StoredInput) -> dict[str, dict[str, float]]:
    """What each stage cannot avoid, in the units of `machine_rates`."""
    data, model = attributes["plan"]["data"], attributes["plan"]["model"]
    solver = attributes["solver"]
    n, d, p, classes = (data[name] for name in ("rows", "columns", "dimensions", "classes"))
    nodes, k, m = solver.get("nodes", 0), model["neighbors"], model["components"]
    landmarks, rank, width = (
        model["landmarks"],
        model["rank"],
        subspace_columns(m, model["iterations"]),
    )
    sampled = sample_rows((n, d), stored.sparse_values)

    def projecting(rows: float) -> dict[str, float]:
        if stored.sparse_values:
            return {"sparse": rows * stored.sparse_values * p}
        return {"GEMM": 2 * rows * d * p * (p < d)}

    compared = min(nodes, model["probes"] * model["cell_rows"])
    solving = 2 * model["kernel_rows"] * landmarks * (p + rank)
    if model["method"] == "sock":
        step_width = rank + feature_count(rank)
        solving += solver["steps"] * model["kernel_rows"] * step_width * (step_width + 2 * rank)
    return {
        "copy": {"disk": 2 * n * stored.row_bytes},
        "sample": projecting(2 * sampled) | {"disk": sampled * stored.row_bytes},
        "reduce": projecting(n) | {"disk": n * (stored.row_bytes + 4 * p)},
        "index": {"GEMM": 4 * nodes * p * math.sqrt(nodes / (model["cell_rows"] or 1))}
        | {"disk": 8 * nodes * p},
        "neighbours": {"GEMM": 2 * nodes * compared * p, "disk": nodes * (4 * p + 8 * k)},
        # Symmetrising leaves between k and 2k edges at a node.
        "eigenpairs": {
            "sparse": solver.get("passes", 0) * 1.5 * k * nodes * width,
            "GEMM": 4 * nodes * width**2,
        },
        "keep graph": {"disk": 2 * 8 * 1.5 * k * nodes},
        "kernel": {"GEMM": solving + landmarks**3},
        "virtual samples": {
            "GEMM": 2 * n * landmarks * (p + rank),
            "disk": 4 * n * (p * bool(landmarks) + 2 * m + rank),
        },
        "classify": {"GEMM": 2 * n * (m + rank) * classes, "disk": 4 * n * (m + rank + classes)},
    }


def print_stages(
    title: str, draws: Sequence[dict[str, Any]], stored: StoredInput, rates: dict[str, float]
) -> None:
    """From the attributes of each draw's run."""

    def figures(part: str, stage: str | None, name: str) -> list[float]:
        found = [run[part]["stages"].get(stage, {}) if stage else run[part] for run in draws]
        return [one.get(name, 0) for one in found]

    work, rows = [stage_work(run, stored) for run in draws], []
    for stage in [*draws[0]["cost"]["stages"], None]:
        seconds, planned = (np.mean(figures(part, stage, "seconds")) for part in ("cost", "plan"))
        peak = f"{max(figures('cost', stage, 'memory')) / 1e6:.0f} MB"
        row = [stage or "**all**", f"{seconds:.2f} s", f"{planned:.2f} s", peak, "", "", ""]
        if stage in work[0]:
            limit, kind = max(
                (np.mean([one[stage][kind] for one in work]) / rates[kind], kind)
                for kind in work[0][stage]
            )
            row[4:] = f"{limit:.3f} s", kind, f"{seconds / limit:.1f}"
        rows.append(row)
    header = ["Stage", "Time", "Planned", "Peak", "Limit", "Set by", "Time / limit"]
    print_table(f"Stages of {title}, mean of {len(draws)} draws:", header, rows)
