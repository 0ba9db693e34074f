"""Samples of a run that are small enough to draw, and whose cost does not grow with the run."""

from dataclasses import dataclass

import numpy as np

from snugfit.audit import agreement, fair_sample
from snugfit.execution.rows import CHUNK_BYTES
from snugfit.reporting.map_layout import lay_out, layout_bytes
from snugfit.stored_run import StoredRun
from snugfit_storage.store.rowarray import RowArray

MAP_ROWS, MAP_LABELS, CONFIDENCE_ROWS = 3000, 200, 20_000
MOST_CHUNKS = 400
FEWEST_PLOTTED = 20  # audited rows behind a point of the curve


@dataclass(frozen=True)
class RowMap:
    rows: np.ndarray
    places: np.ndarray  # complex
    labelled: np.ndarray  # a mask
    codes: np.ndarray | None  # the predictions, if there are any


def spread_rows(array: RowArray, count: int, random: np.random.Generator) -> np.ndarray:
    """Ascending random rows from chunks that are spread evenly, since data is often sorted."""
    chunks = -(-len(array) // array.chunk_rows)
    edges = np.linspace(0, chunks, min(chunks, MOST_CHUNKS) + 1).astype(np.int64)
    starts = random.integers(edges[:-1], edges[1:]) * array.chunk_rows
    size = int(np.minimum(array.chunk_rows, len(array) - starts).sum())
    picks = np.sort(random.choice(size, min(count, size), replace=False))
    return starts[picks // array.chunk_rows] + picks % array.chunk_rows


def row_map(run: StoredRun, seed: int) -> RowMap:
    random, samples, given = np.random.default_rng(seed), run.virtual_samples, _given_rows(run)
    marked = random.choice(given, min(MAP_LABELS, len(given)), replace=False)
    rows = np.union1d(spread_rows(samples, MAP_ROWS, random), marked)
    codes = run.prediction.take(rows) if run.classes else None
    return RowMap(rows, lay_out(samples.take(rows), random), np.isin(rows, marked), codes)


def confidences(run: StoredRun, seed: int) -> np.ndarray:
    """The probability of the predicted class, in a sample of the rows that have no label."""
    probability = run.probability
    rows = spread_rows(probability, CONFIDENCE_ROWS, np.random.default_rng(seed))
    rows = np.setdiff1d(rows, _given_rows(run), assume_unique=True)
    return _confidence_of(probability, rows)


def _confidence_of(probability: RowArray, rows: np.ndarray) -> np.ndarray:
    by_chunk = np.split(rows, np.flatnonzero(np.diff(rows // probability.chunk_rows)) + 1)
    return np.concatenate([probability.take(part).max(axis=1) for part in by_chunk])


def audited_precision(run: StoredRun) -> np.ndarray:
    """Lines of coverage, precision and its interval, among the rows that the audit labels."""
    if not (run.classes and (sample := fair_sample(run)) and (labels := sample.labels)):
        return np.empty((0, 4))
    from snugfit.learning.certification import Thresholds, share_with_interval

    confidence = _confidence_of(run.probability, labels.rows)
    kept, errors = Thresholds.of(confidence).tally(confidence, agreement(run, labels))
    return np.array(
        [
            [size / len(labels), *share_with_interval(size - wrong, size).values()]
            for size, wrong in zip(kept, errors, strict=True)
            if size >= min(FEWEST_PLOTTED, len(labels))
        ]
    )


def sample_bytes(run: StoredRun) -> int:
    rows, columns = min(len(run), MAP_ROWS + MAP_LABELS), run.virtual_samples.shape[1]
    labels = (run.attributes.get("summary") or {}).get("labels", 0)
    return 4 * rows * columns + layout_bytes(rows, columns) + 64 * labels + 2 * CHUNK_BYTES


def _given_rows(run: StoredRun) -> np.ndarray:
    labels = run.stored_labels
    return labels.rows if labels else np.empty(0, np.int64)
