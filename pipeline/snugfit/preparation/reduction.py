"""The map from input rows to reduced rows, which is all that later stages see of the data."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from snugfit.execution.engine import Engine, Span
from snugfit.execution.rows import RowBlocks, chunk_spans
from snugfit.numerics.distances import squared_norms, unit_rows
from snugfit.numerics.tiling import tile_bytes, tiles
from snugfit.options import EmbeddingOptions
from snugfit.preparation import kinds, projection
from snugfit.preparation.byte_rows import ByteProjection, on_grid
from snugfit.preparation.sampling import Sample, as_dense, refuse_non_finite
from snugfit.preparation.scaling import (
    NONE,
    DenseScaling,
    Scaling,
    learn_dense_scaling,
    learn_sparse_scaling,
    scaling_from_record,
)
from snugfit.preparation.wide import WideLayout, choose_layout
from snugfit_storage.inputs.source import Column, ColumnKinds, Rows, Source
from snugfit_storage.run import schema
from snugfit_storage.store import Store
from snugfit_storage.store.records import Record
from snugfit_storage.store.rowarray import TEXT, RowArray

LARGEST = 1e4  # in units of a typical row: squared distances stay far inside float32
NO_WIDE_ROWS = WideLayout()
IDENTITY = np.empty((0, 0), np.float32)


@dataclass(frozen=True)
class Reduction:
    scaling: Scaling
    directions: np.ndarray  # empty where nothing is projected
    offset: np.ndarray
    renormalise: bool  # rows are compared by direction, as texts, embeddings and cells usually are
    unit: float  # a reduced length of 1, in the units that --sigma is given in
    kind: str
    side: np.ndarray  # the table columns beside an embedding
    lengths: np.ndarray  # the least and most of a dense input row, where rows are renormalised
    wide: WideLayout = NO_WIDE_ROWS
    largest: float = LARGEST

    @property
    def dimensions(self) -> int:
        return len(self.offset)

    @property
    def has_table_columns(self) -> bool:
        return self.kind == kinds.TABLE or (self.kind == kinds.MIXED and self.wide.width > 0)

    @property
    def description(self) -> str:
        metric = "cosine" if self.scaling.cosine or self.renormalise else "euclidean"
        return (
            f"{self.scaling.description}; {metric}; {self.dimensions} dimensions; kind: {self.kind}"
        )

    def __call__(self, rows: Rows) -> tuple[np.ndarray, np.ndarray | None]:
        """The reduced rows, which may hold NaN where the input is not finite, and the wide ones.

        Dense rows are projected in double precision. In single, BLAS rounds a row differently at
        different places in a block: copies would differ, and the model would follow the blocks.
        """
        with np.errstate(over="ignore", invalid="ignore", divide="ignore"):
            if len(self.lengths):
                rows = as_dense(rows).astype(np.float64)  # once: halves convert slowly
            scaled = self.scaling(rows)
            wide = self.wide.encode(scaled) if self.wide.width else None
            reduced = scaled @ self.directions if self.directions.size else as_dense(scaled)
            if not self.renormalise:
                return reduced - self.offset, wide
            is_blank = ~np.any(reduced, axis=1, keepdims=True)
            reduced = unit_rows(np.where(is_blank, 0, reduced - self.offset))
            if len(self.lengths):
                # A row on another scale would hide on the sphere, so it is pushed off.
                lengths = _lengths(rows)
                excess = np.maximum(self.lengths[0] / lengths, lengths / self.lengths[1])
                reduced *= np.clip(excess, 1, 10)[:, None]
            return reduced, wide

    def for_rows_of(self, dtype: np.dtype) -> Callable[[Rows], tuple[np.ndarray, Any]]:
        """The same map, in its fastest form for dense rows of that type."""
        if dtype.itemsize > 1 or self.renormalise or self.wide.width:
            return self
        project = ByteProjection.of(self.scaling, self.directions)
        return (lambda rows: (project(as_dense(rows)) - self.offset, None)) if project else self

    def to_record(self) -> Record:
        own = {name: value for name, value in vars(self).items() if name not in ("scaling", "wide")}
        return own | vars(self.scaling) | {f"wide_{name}": v for name, v in vars(self.wide).items()}

    @classmethod
    def from_record(cls, record: Record) -> Reduction:
        left: Record = {k: v.item() if isinstance(v, np.generic) else v for k, v in record.items()}
        own = {f.name: left.pop(f.name) for f in fields(cls) if f.name not in ("scaling", "wide")}
        wide = WideLayout(**{f.name: left.pop(f"wide_{f.name}") for f in fields(WideLayout)})
        return cls(scaling_from_record(left), wide=wide, **own)


def _lengths(rows: Rows) -> np.ndarray:
    return np.sqrt(squared_norms(as_dense(rows).astype(np.float64, copy=False)))


def learn_reduction(
    sample: Sample,
    options: EmbeddingOptions,
    known: ColumnKinds | None,
    *,
    is_sparse: bool,
    reduce: str | int,
) -> Reduction:
    learn = learn_sparse_scaling if is_sparse else learn_dense_scaling
    with np.errstate(over="ignore"):
        scaling, unit, kind, side = learn(sample, options, known)

    def scale(piece: Rows) -> Any:
        with np.errstate(over="ignore"):
            scaled = scaling(piece).astype(np.float32, copy=False)
        values = scaled if isinstance(scaled, np.ndarray) else scaled.data
        np.clip(values, -LARGEST, LARGEST, out=values)
        return scaled

    def dense_pieces() -> Iterator[Rows]:
        waiting: list[Rows] = []
        for piece in sample:
            waiting.append(scale(piece))
            if sum(map(len, waiting)) >= projection.PIECE_ROWS:
                yield waiting[0] if len(waiting) == 1 else np.concatenate(waiting)
                waiting = []
        if waiting:
            yield np.concatenate(waiting)

    columns = len(scaling.gain)
    pieces = sample.rewritten(scale, columns).__iter__ if is_sparse else dense_pieces
    moments = projection.Moments(pieces, columns)
    if reduce == "span":
        directions = projection.spanning_directions(moments)
    elif reduce == "none" or columns <= (projection.UNREDUCED if reduce == "auto" else int(reduce)):
        return Reduction(scaling, IDENTITY, moments.mean, False, unit, kind, side, NONE)
    else:
        count = None if reduce == "auto" else int(reduce)
        directions = projection.principal_directions(moments, count, options.seed)
    renormalise, lengths, wide = is_sparse and scaling.cosine, NONE, NO_WIDE_ROWS
    by_direction = kind in (kinds.EMBEDDING, kinds.CELLS) and options.metric == "auto"
    if by_direction and not (is_sparse or options.sigma or options.method == "exact"):
        seen = np.concatenate([_lengths(piece) for piece in sample])
        renormalise, lengths = True, np.quantile(seen, [0.001, 0.999]) * [0.8, 1.25]
    if options.method == "auto" and reduce != "span":
        wide = choose_layout(kind, pieces(), moments.mean)
    directions = directions if is_sparse else directions.astype(np.float64)
    if kind == kinds.PIXELS and not is_sparse and reduce != "span":
        directions = on_grid(directions)
    offset, renormalise = moments.mean @ directions, renormalise and reduce != "span"
    return Reduction(scaling, directions, offset, renormalise, unit, kind, side, lengths, wide)


def reduce_rows(
    engine: Engine,
    source: Source,
    reduction: Reduction,
    blocks: RowBlocks,
    read_rows: int,
    home: Store,
    run: Store,
) -> RowArray:
    """The one pass over the whole input. Reduced and wide rows go to `home`, ids to the run."""
    reduced = blocks.create(
        home / schema.REDUCED_ROWS, np.float32, reduction.dimensions, "dimension"
    )
    layout, wide = reduction.wide, None
    if layout.width:
        wide = blocks.create(home / schema.WIDE_ROWS, layout.dtype, layout.width, "column")
    task = functools.partial(_reduce_block, source, reduction, read_rows, reduced, wide)
    engine.map("reduce", task, blocks.spans)
    if source.ids is not None:
        ids = blocks.create(run / schema.IDS, TEXT, item_bytes=source.id_bytes)
        engine.map("ids", functools.partial(_copy_ids, source.ids, ids), blocks.spans)
    return reduced


def _copy_ids(ids: Column, target: RowArray, span: Span) -> None:
    for start, stop in chunk_spans(span, target):
        target.write(start, ids.read(start, stop))


def reduction_bytes(block_rows: int, source_read: int, values_per_row: int, dimensions: int) -> int:
    return source_read + 4 * block_rows * dimensions + 10 * tile_bytes(values_per_row + dimensions)


def _reduce_block(
    source: Source,
    reduction: Reduction,
    read_rows: int,
    target: RowArray,
    wide_target: RowArray | None,
    span: Span,
) -> None:
    written = span[0]
    waiting: list[Any] = []  # wide rows go out a chunk at a time
    reduced = np.empty((span[1] - span[0], reduction.dimensions), np.float32)
    is_sparse, largest = not isinstance(reduction.scaling, DenseScaling), float(reduction.largest)
    for_rows_of = functools.cache(reduction.for_rows_of)
    for first, batch in source.batches(*span, read_rows):
        stays_sparse = is_sparse and not isinstance(batch, np.ndarray)
        width = batch.size // batch.shape[0] if stays_sparse else batch.shape[1]
        for tile in tiles(batch.shape[0], 2 * (width + reduction.dimensions)):
            rows, start = batch[tile], first + tile.start
            values, wide = for_rows_of(rows.dtype)(rows)
            # Looking at the few reduced values is cheaper, and NaN and infinity both show there.
            if is_sparse or not np.isfinite(values).all():
                refuse_non_finite(source, start, rows)
                np.nan_to_num(values, copy=False, nan=largest)
            place = reduced[start - span[0] :][: len(values)]
            np.clip(values, -largest, largest, out=place)
            if wide_target is not None:
                waiting.append(wide)
                ready = start + len(values) - written
                if written + ready < span[1]:
                    ready -= ready % wide_target.chunk_rows
                if ready:
                    joined = np.concatenate(waiting)
                    wide_target.write(written, joined[:ready])
                    written, waiting = written + ready, [joined[ready:].copy()]
        del batch, rows  # before the next is read
    target.write(span[0], reduced)
