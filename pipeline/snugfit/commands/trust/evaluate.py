"""Scoring a run on labels that it was not given."""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from snugfit.audit import codes_in
from snugfit.execution.engine import Span
from snugfit.execution.rows import CHUNK_BYTES, chunk_spans
from snugfit.holdings import read_for
from snugfit.jobs.job import Job
from snugfit.jobs.scan import scan
from snugfit.learning import metrics
from snugfit.planning.resources import Need
from snugfit.stored_run import StoredRun
from snugfit_storage.errors import SnugfitError
from snugfit_storage.store.records import Record
from snugfit_storage.store.rowarray import RowArray


def evaluate(run: StoredRun, given: Any, unlabeled: Any, job: Job) -> metrics.Scores:
    probability, known = run.probability, run.classes
    truth, _ = read_for(run, given, unlabeled, known)
    # A class that the run never saw keeps its own line, with a recall of 0.
    classes = known + [name for name in truth.classes if str(name) not in set(map(str, known))]
    unseen = np.ones(len(truth), bool)
    if held := run.stored_labels:
        unseen = ~np.isin(truth.rows, held.rows, assume_unique=True, kind="table")
    scored = np.stack([truth.rows[unseen], codes_in(classes, truth)[unseen]])
    (rows, codes), skipped = scored, int(np.count_nonzero(~unseen))
    del truth, held
    if not len(rows):
        raise SnugfitError("The run was given all of these labels. Evaluate on other rows.")

    tallies = 40 * min(len(rows), metrics.most_cuts(len(known)) * len(known)) + 100 * len(classes)
    need = Need(5 * CHUNK_BYTES + 2 * tallies + len(rows) // 4, 24 * len(rows) + 3 * tallies)
    with scan(job, run.store, probability, need, "evaluating", tallies) as passes:
        results = passes.map(
            "score", functools.partial(_score_block, probability, len(classes)), scored
        )
        counts, gaps = (
            np.asarray(sum(result[name] for result in results)) for name in ("counts", "gaps")
        )
        own = np.concatenate([result["own"] for result in results])
        cuts = [metrics.cuts_of(own[codes == code], len(known)) for code in range(len(known))]
        ranks = passes.map(
            "rank", functools.partial(_rank_block, probability, cuts), scored
        ).total()

    table = metrics.class_table(classes, counts)
    tallied = np.split(ranks["tally"], np.cumsum([2 * len(part) + 1 for part in cuts]), axis=1)
    for code, entry in enumerate(table):
        entry["rows"] = int(counts[1, code])
        entry |= metrics.ranking_scores(*tallied[min(code, len(known))])
    interval = metrics.accuracy_with_interval(counts[0].sum() / len(rows), len(rows))
    return {
        "rows": len(rows),
        "skipped": skipped,
        "accuracy": interval["value"],
        "accuracy_interval": [interval["low"], interval["high"]],
        "balanced_accuracy": float(np.mean([e["recall"] for e in table if e["rows"]])),
        "auc": table[1]["auc"] if len(classes) == 2 else None,
        "calibration_error": float(np.abs(gaps).sum() / len(rows)),
        "per_class": table,
    }


def _chunks(
    probability: RowArray, span: Span, scored: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The probabilities and true codes of the scored rows."""
    for step in chunk_spans(span, probability):
        rows, truth = scored[:, slice(*np.searchsorted(scored[0], step))]
        if len(rows):
            yield probability.take(rows), truth


def _score_block(probability: RowArray, classes: int, span: Span, scored: np.ndarray) -> Record:
    counts, gaps = np.zeros((3, classes)), np.zeros(metrics.CONFIDENCE_BINS)
    own = [np.empty(0, np.float32)]  # what each row's true class got
    for chances, truth in _chunks(probability, span, scored):
        predicted = chances.argmax(axis=1)
        counts += metrics.class_counts(truth, predicted, classes)
        gaps += metrics.calibration_gaps(chances.max(axis=1), predicted == truth)
        own.append(chances[np.arange(len(truth)), np.minimum(truth, chances.shape[1] - 1)])
    return {"counts": counts, "gaps": gaps, "own": np.concatenate(own)}


def _rank_block(
    probability: RowArray, cuts: list[np.ndarray], span: Span, scored: np.ndarray
) -> Record:
    """For each class in turn, its own rows and the others in each bin of its cuts."""
    starts = np.cumsum([0, *(2 * len(part) + 1 for part in cuts)])
    tally = np.zeros((2, starts[-1]), np.int64)
    for chances, truth in _chunks(probability, span, scored):
        for code, part in enumerate(cuts):
            bins = starts[code] + metrics.bins_of(chances[:, code], part)
            np.add.at(tally.reshape(-1), bins + starts[-1] * (truth != code), 1)
    return {"tally": tally}
