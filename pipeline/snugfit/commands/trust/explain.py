"""Why one row got its label."""

from typing import Any

import numpy as np

from snugfit.audit import Audit
from snugfit.execution.engine import spans
from snugfit.execution.memory_baseline import Caller
from snugfit.execution.rows import CHUNK_BYTES
from snugfit.holdings import rows_named
from snugfit.learning.classifier import Classifier
from snugfit.learning.experts import trees
from snugfit.numerics.distances import squared_norms
from snugfit.options.commands import ExplainOptions
from snugfit.stored_run import StoredRun
from snugfit_storage.errors import SnugfitError
from snugfit_storage.labels.reading import Labels

LIKELIEST = 5


def explain(run: StoredRun, options: ExplainOptions, caller: Caller) -> dict[str, Any]:
    held = (run.attributes.get("summary") or {}).get("labels", 0)
    needed = 10 * CHUNK_BYTES + 40 * held + (_load_models(run) if held else 0)
    caller.require_room(options.memory, needed, "explaining")
    if len(rows := rows_named(run, options.row)) != 1:
        raise SnugfitError(f"explain takes one row, not {len(rows):,}. Call it for each.")
    row, classes, labels, ids = int(rows[0]), run.classes, run.stored_labels, run.ids
    chances, code, novelty = run.probability[row], run.prediction[row], run.stored_novelty
    found: dict[str, Any] = {
        "row": row,
        "id": None if ids is None else str(ids[row]),
        "label": classes[code],
        "confidence": float(chances[code]),
        "given": bool(labels and row in labels.rows),
        "audit_label": _label_of(Audit.of(run).labels, row),
        "novelty": None if novelty is None else float(novelty[row]),
        "classes": _likeliest(classes, chances),
        "nearest": _nearest(run, labels, row, options.count) if labels else [],
        "models": {},
    }
    for name, (weight, own) in run.opinions(row).items() if labels else ():
        found["models"][name] = {"weight": float(weight), "classes": _likeliest(classes, own)}
    return found


def _load_models(run: StoredRun) -> int:
    """So that they count as used. Gives the bytes that applying them will import."""
    _, classifier = run.model, run.classifier
    members = classifier.members if isinstance(classifier, Classifier) else []
    return trees.IMPORT_BYTES * any(isinstance(member.scorer, trees.Trees) for member in members)


def _label_of(labels: Labels, row: int) -> Any:
    return next((labels.classes[code] for code in labels.codes[labels.rows == row]), None)


def _likeliest(classes: list[Any], chances: np.ndarray) -> dict[Any, float]:
    codes = np.argsort(-chances, kind="stable")[:LIKELIEST]
    return {classes[code]: float(chances[code]) for code in codes if chances[code] > 0}


def _nearest(run: StoredRun, labels: Labels, row: int, count: int) -> list[dict[str, Any]]:
    """Other labelled rows, by their distance as the model sees them."""
    reduced, ids = run.reduced_rows, run.ids
    point, squares = reduced[row], np.empty(len(labels), np.float32)
    for start, stop in spans(len(labels), reduced.chunk_rows):
        squares[start:stop] = squared_norms(reduced.take(labels.rows[start:stop]) - point)
    places = np.argsort(squares, kind="stable")[: count + 1]
    places = places[labels.rows[places] != row][:count]
    names = [None] * len(places) if ids is None else ids[labels.rows[places]].tolist()
    return [
        {
            "row": int(labels.rows[place]),
            "id": name,
            "label": labels.classes[labels.codes[place]],
            "distance": float(np.sqrt(squares[place])),
        }
        for place, name in zip(places, names, strict=True)
    ]
