"""The pass that applies a classifier to every row."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np

from snugfit.execution.engine import Engine, Span, spans
from snugfit.execution.rows import CHUNK_BYTES, RowBlocks
from snugfit.numerics.tiling import tile_bytes, tiles
from snugfit_storage.labels.reading import Labels
from snugfit_storage.run import schema
from snugfit_storage.store import Store
from snugfit_storage.store.records import Record
from snugfit_storage.store.rowarray import RowArray

NOVEL = 0.5
UNLIKE = 0.2


class Readable(Protocol):
    """Stored arrays with the same rows. A slice reads a batch, which can be sliced in turn."""

    @property
    def samples(self) -> RowArray: ...

    def __getitem__(self, rows: slice) -> Any: ...


Judge = Callable[[Any], tuple[np.ndarray, np.ndarray]]  # from a batch to probabilities and novelty


class Tally(NamedTuple):
    predicted: np.ndarray  # rows of each class
    novel: int
    belief: np.ndarray  # in each given label

    def shares(self, novel_in_fit: float) -> dict[str, Any]:
        """For unseen rows. They are unlike the fitted ones if many more of them are novel."""
        rows = int(self.predicted.sum())
        excess = self.novel / rows - novel_in_fit
        return {
            "predicted": (self.predicted / rows).tolist(),
            "unreached": self.novel / rows,
            "unlike": excess > max(UNLIKE, 3 * (novel_in_fit / rows) ** 0.5),
        }


class _Targets(NamedTuple):
    prediction: RowArray
    probability: RowArray
    novelty: RowArray


def write_predictions(
    engine: Engine,
    judge: Judge,
    classes: int,
    arrays: Readable,
    blocks: RowBlocks,
    run: Store,
    labels: Labels | None = None,
) -> Tally:
    targets = _Targets(
        blocks.create(run / schema.PREDICTION, np.int32),
        blocks.create(run / schema.PROBABILITY, np.float32, classes, "class"),
        blocks.create(run / schema.NOVELTY, np.float32),
    )
    rows, codes = (labels.rows, labels.codes) if labels else np.empty((2, 0), np.int64)
    given = [slice(*np.searchsorted(rows, span)) for span in blocks.spans]
    items = [(span, rows[at], codes[at]) for span, at in zip(blocks.spans, given, strict=True)]
    task = functools.partial(_predict_block, judge, arrays, targets)
    found = engine.map("predict", task, items).joined()
    return Tally(found["predicted"].sum(axis=0), int(found["novel"].sum()), found["belief"])


def prediction_bytes(block_rows: int, columns: int, row_bytes: int, classes: int) -> int:
    """`columns` are those of the virtual samples, and `row_bytes` all that is read of a row."""
    step = min(block_rows, CHUNK_BYTES // (4 * max(min(columns, classes), 128)))
    return 12 * block_rows + step * row_bytes + 3 * CHUNK_BYTES + 10 * tile_bytes(classes)


def _predict_block(
    judge: Judge, arrays: Readable, targets: _Targets, item: tuple[Span, np.ndarray, np.ndarray]
) -> Record:
    (start, stop), labelled, codes = item
    classes, chunk = targets.probability.shape[1], targets.probability.chunk_rows
    predicted, novelty = np.empty(stop - start, np.int32), np.empty(stop - start, np.float32)
    belief = np.empty(len(labelled), np.float32)
    for first, last in spans(stop - start, chunk * max(1, arrays.samples.chunk_rows // chunk)):
        batch = arrays[start + first : start + last]
        for low, high in spans(last - first, chunk):
            rows, here = batch[low:high], slice(first + low, first + high)
            chances = np.empty((high - low, classes), np.float32)
            for tile in tiles(high - low, classes + rows.width // 2):
                chances[tile], novelty[here][tile] = judge(rows[tile])
            given = slice(*np.searchsorted(labelled, [start + here.start, start + here.stop]))
            places = labelled[given] - start - here.start, codes[given]
            belief[given] = chances[places]
            chances[places[0]], novelty[here][places[0]] = 0, 0
            chances[places] = 1
            predicted[here] = chances.argmax(axis=1)
            targets.probability.write(start + here.start, chances)
    targets.prediction.write(start, predicted)
    targets.novelty.write(start, novelty)
    counts = np.bincount(predicted, minlength=classes)[None]
    return {"predicted": counts, "novel": np.array([np.sum(novelty > NOVEL)]), "belief": belief}
