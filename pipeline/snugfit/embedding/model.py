"""The label-free model that a run stores, and the virtual samples that follow from it."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from snugfit.embedding.extension import (
    Delivery,
    Extension,
    GraphEmbedding,
    deliver_to_members,
    extend,
)
from snugfit.embedding.transfer import Transfer
from snugfit.execution.engine import Engine, Span, spans
from snugfit.execution.rows import CHUNK_BYTES, RowBlocks, chunk_spans
from snugfit.graph.neighbours.index import Membership
from snugfit.numerics.distances import DistancesTo, unit_rows
from snugfit.numerics.tiling import tile_bytes
from snugfit.preparation.reduction import Reduction
from snugfit.solvers.landmarks import KernelEmbedding
from snugfit_storage.run import schema
from snugfit_storage.store import Store
from snugfit_storage.store.rowarray import RowArray

SUMMARY_SAMPLE, SUMMARY_POINTS = 2048, 256


@dataclass(frozen=True)
class DataSummary:
    """A few hundred reduced rows that tell what the data looks like."""

    points: np.ndarray
    spread: float  # the median squared distance between rows
    radius: float  # nearly every row is within this squared distance of one of the points

    @classmethod
    def of(cls, sample: np.ndarray) -> DataSummary:
        """From distinct rows in random order."""
        sample, points = sample[:SUMMARY_SAMPLE], sample[:SUMMARY_POINTS]
        if len(sample) < 2:
            return cls(points, 1.0, 1.0)
        distances = np.maximum(DistancesTo(points)(sample), np.finfo(np.float32).tiny)
        np.fill_diagonal(distances, np.inf)
        gaps = distances.min(axis=1)
        radius = float(np.quantile(gaps, 0.98, method="lower"))
        spread = float(np.median(distances[np.isfinite(distances)]))
        return cls(points[gaps[: len(points)] <= 1.5 * radius], spread, radius)


@dataclass(frozen=True)
class Model:
    reduction: Reduction
    data_summary: DataSummary
    graph: GraphEmbedding | None
    kernel: KernelEmbedding | None
    transfer: Transfer  # the graph's, where there are both parts

    @property
    def eigenvalues(self) -> np.ndarray:
        leading = self.graph or self.kernel
        assert leading is not None
        return leading.eigenvalues

    @property
    def columns(self) -> int:
        return sum(len(part.eigenvalues) for part in (self.graph, self.kernel) if part)

    def weights(self, labels: int) -> np.ndarray:
        """φ^½ for the leading part."""
        return self.transfer.weights(self.eigenvalues, labels)

    def save(self, run: Store) -> None:
        """The graph has stored itself."""
        own = vars(self.transfer) | {"has_graph": bool(self.graph), "has_kernel": bool(self.kernel)}
        own["transfer"] = own.pop("name")
        schema.MODEL.save(run, own)
        schema.REDUCTION.save(run, self.reduction.to_record())
        schema.DATA_SUMMARY.save(run, vars(self.data_summary))
        if self.kernel:
            schema.KERNEL.save(run, vars(self.kernel))

    @classmethod
    def load(cls, run: Store) -> Model:
        own = schema.MODEL.load(run)
        return cls(
            Reduction.from_record(schema.REDUCTION.load(run)),
            DataSummary(**schema.DATA_SUMMARY.load(run)),
            GraphEmbedding.load(run) if own.pop("has_graph") else None,
            KernelEmbedding(**schema.KERNEL.load(run)) if own.pop("has_kernel") else None,
            Transfer(own.pop("transfer"), **own),
        )


def write_virtual_samples(
    engine: Engine,
    model: Model,
    reduced: RowArray,
    blocks: RowBlocks,
    run: Store,
    *,
    labels: int,
    graph_rows: Membership | Extension,
) -> RowArray:
    """The rows of Uφ(Λ)^½ at unit length. With two parts, each has half of the squared length."""
    _write_eigenvalues(run, model)
    samples = blocks.create(run / schema.VIRTUAL_SAMPLES, np.float32, model.columns, "feature")
    weights, graph = model.weights(labels).astype(np.float32), model.graph
    means = None
    if model.transfer.name == "green" and graph:
        means = graph.means.astype(np.float32)
    kernel_weights = weights
    if graph and model.kernel:
        linear = replace(model.transfer, name="linear")
        kernel_weights = linear.weights(model.kernel.eigenvalues, 0).astype(np.float32)
    write = functools.partial(
        _write_block, weights, means, model.kernel, kernel_weights, reduced, samples
    )
    wave_blocks = graph_rows.wave_blocks if isinstance(graph_rows, Extension) else len(blocks)
    for first, last in spans(len(blocks), wave_blocks):
        wave, rows = engine.within(f"samples-{first}"), blocks.spans[first:last]
        deliveries: Sequence[Delivery | None] = [None] * len(rows)
        if graph and isinstance(graph_rows, Membership):
            deliveries = deliver_to_members(wave, graph, graph_rows, blocks)
        elif graph and isinstance(graph_rows, Extension):
            deliveries = extend(wave, graph, reduced, rows, graph_rows, blocks.block_rows)
        wave.map("write", write, zip(rows, deliveries, strict=True))
        wave.discard(wave.scratch / "values")
    return samples


def _write_eigenvalues(run: Store, model: Model) -> None:
    values = np.minimum(model.eigenvalues, 1)  # an estimate can overshoot
    array = RowArray.create(
        run / schema.EIGENVALUES, values.shape, np.float64, len(values), ["component"]
    )
    array.write(0, values)


def virtual_sample_bytes(block_rows: int, dimensions: int, components: int, columns: int) -> int:
    step_rows = min(block_rows, CHUNK_BYTES // (4 * max(columns, 128)))
    return (
        12 * block_rows * components
        + 4 * step_rows * (4 * columns + dimensions)
        + CHUNK_BYTES
        + 5 * tile_bytes(1)
    )


def _write_block(
    weights: np.ndarray,
    means: np.ndarray | None,
    kernel: KernelEmbedding | None,
    kernel_weights: np.ndarray,
    reduced: RowArray,
    samples: RowArray,
    item: tuple[Span, Delivery | None],
) -> None:
    span, delivery = item
    values, places = delivery.receive(span[1] - span[0]) if delivery else (None, None)
    for start, stop in chunk_spans(span, samples):
        parts = []
        if values is not None and places is not None:
            part = values[places[start - span[0] : stop - span[0]]]
            parts.append((part if means is None else part - means) * weights)
        if kernel:
            parts.append(kernel(reduced.read(start, stop)) * kernel_weights)
        joined = np.hstack([unit_rows(part) for part in parts])
        samples.write(start, joined if len(parts) == 1 else joined * np.float32(0.5**0.5))


def reweigh_virtual_samples(
    engine: Engine, samples: RowArray, blocks: RowBlocks, run: Store, factors: np.ndarray
) -> RowArray:
    """Bring the leading columns to another transfer. Row lengths cancel, so U is not needed."""
    rewritten = blocks.create(run / schema.VIRTUAL_SAMPLES, np.float32, samples.shape[1], "feature")
    engine.map("reweigh", functools.partial(_reweigh, samples, factors, rewritten), blocks.spans)
    return rewritten


def _reweigh(samples: RowArray, factors: np.ndarray, target: RowArray, span: Span) -> None:
    length = 1 if len(factors) == samples.shape[1] else 0.5**0.5
    for start, stop in chunk_spans(span, target):
        rows = samples.read(start, stop)
        rows[:, : len(factors)] = length * unit_rows(rows[:, : len(factors)] * factors)
        target.write(start, rows)
