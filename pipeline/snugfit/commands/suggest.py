"""The rows most worth labelling."""

import functools
from typing import Any

import numpy as np

from snugfit.execution.engine import Span
from snugfit.execution.rows import CHUNK_BYTES, chunk_spans, drawn
from snugfit.holdings import Holdings
from snugfit.jobs.job import Job
from snugfit.jobs.scan import MOST_TASKS, scan
from snugfit.numerics.hashing import hash_uniform, row_hashes
from snugfit.numerics.linear_algebra import gram
from snugfit.planning.resources import Need
from snugfit.stored_run import StoredRun
from snugfit_storage.errors import SnugfitError
from snugfit_storage.inputs.schema import listed
from snugfit_storage.labels.classes import class_name
from snugfit_storage.labels.reading import Labels
from snugfit_storage.store.records import Record
from snugfit_storage.store.rowarray import RowArray

POOL_ROWS = 4000
LABELLED_ROWS = 2000
PENALTY = 0.15
PICKS_FOR_A_NOVEL_GROUP = 4  # one pick in so many may go to them
HUNTED_EXAMPLES, FEW_FOUND = 200, 10


def suggest(run: StoredRun, count: int, seed: int, job: Job) -> np.ndarray:
    samples, held = run.virtual_samples, Holdings.of(run)
    labelled, barred = held.labels.rows, _barred(run, held)
    groups = (run.attributes.get("summary") or {}).get("novel_groups", [])
    examples = ([row for row in group["rows"] if row not in barred] for group in groups)
    novel = np.array([rows[0] for rows in examples if rows], np.int64)
    novel = novel[: -(-count // PICKS_FOR_A_NOVEL_GROUP)]

    size = max(POOL_ROWS, 2 * count)
    pool_bytes = 4 * samples.shape[1] * (size + LABELLED_ROWS)
    need = Need(4 * CHUNK_BYTES + pool_bytes, 6 * pool_bytes + 4 * CHUNK_BYTES)
    known = labelled[hash_uniform(labelled, seed) < LABELLED_ROWS / max(1, len(labelled))]
    share, probability = size / (len(run) - len(barred)), run.probability if run.classes else None
    task = functools.partial(_pool_block, samples, probability, share, seed + len(labelled))
    with scan(job, run.store, samples, need, "suggesting") as passes:
        pool = passes.map("pool", task, barred, known, np.sort(novel)).joined()
        if len(held.labels.classes) == 1:  # a second class is likeliest far from the first
            pool["doubt"] = (
                np.maximum(1 - _likeness(pool["samples"], pool["known"][:HUNTED_EXAMPLES]), 0) ** 2
            )
        first = np.searchsorted(pool["rows"], novel)
        return pool["rows"][choose(pool["samples"], pool["doubt"], pool["known"], count, first)]


def _barred(run: StoredRun, held: Holdings) -> np.ndarray:
    """Rows that wait for an audit label come only when no other is left."""
    settled = np.union1d(held.labels.rows, np.union1d(held.skipped, held.audit.entries.rows))
    if len(settled) == len(run):
        raise SnugfitError("Every row has a label or is skipped, so there is none to suggest.")
    spoken_for = np.union1d(settled, held.audit.waiting)
    return settled if len(spoken_for) == len(run) else spoken_for


def _pool_block(
    samples: RowArray,
    probability: RowArray | None,
    share: float,
    seed: int,
    span: Span,
    barred: np.ndarray,
    known: np.ndarray,
    novel: np.ndarray,
) -> Record:
    picked = np.concatenate([drawn(step, share, seed) for step in chunk_spans(span, samples)])
    rows = np.union1d(np.setdiff1d(picked, barred, assume_unique=True), novel)
    doubt = np.ones(len(rows), np.float32)
    if probability is not None:
        for step in chunk_spans(span, probability):
            at = slice(*np.searchsorted(rows, step))
            doubt[at] = 1 - probability.take(rows[at]).max(axis=1)
    values = samples.take(np.concatenate([rows, known]))
    return {
        "rows": rows,
        "doubt": doubt,
        "samples": values[: len(rows)],
        "known": values[len(rows) :],
    }


def _likeness(samples: np.ndarray, examples: np.ndarray) -> np.ndarray:
    """The cosine to the nearest example."""
    return (samples @ examples.T).max(axis=1)


def hunt(run: StoredRun, name: Any, count: int, seed: int, job: Job) -> np.ndarray:
    """The rows likeliest to be of one class, out of all rows."""
    samples, held = run.virtual_samples, Holdings.of(run)
    code = _hunted_code(held.labels, name)
    found = held.labels.rows[held.labels.codes == code]
    examples = samples.take(found[np.argsort(hash_uniform(found, seed))[:HUNTED_EXAMPLES]])
    need = Need(8 * CHUNK_BYTES + 200 * count, 100 * MOST_TASKS * count, sent=examples.nbytes)
    # From a few labels the model may hand the class a neighbour's rows, and find none for rounds.
    by_model = 0 if not run.classes else count if len(found) >= FEW_FOUND else count // 2
    barred, picks = _barred(run, held), [np.empty(0, np.int64)]
    with scan(job, run.store, samples, need, "hunting") as passes:
        for name, size in (("likeness", count - by_model), ("model", by_model)):
            if size:
                probability = run.probability if name == "model" else None
                task = functools.partial(_hunt_block, samples, probability, code, examples, size)
                best = passes.map(name, task, np.union1d(barred, picks[-1])).joined()
                picks.append(_best(best, size)["rows"])
    return np.concatenate(picks)


def _hunted_code(labels: Labels, name: Any) -> int:
    names = [str(own) for own in labels.classes]
    if not (
        codes := [names.index(text) for text in (str(name), class_name(name)) if text in names]
    ):
        others = f"The classes are {listed(names, 20)}. " if names else ""
        raise SnugfitError(
            f"No row is labelled '{name}'. {others}Label one, and then hunt for more."
        )
    return codes[0]


def _hunt_block(
    samples: RowArray,
    probability: RowArray | None,
    code: int,
    examples: np.ndarray,
    count: int,
    span: Span,
    barred: np.ndarray,
) -> Record:
    best: Record = {}
    for step in chunk_spans(span, samples):
        values = samples.read(*step)
        score = _likeness(values, examples)
        if probability is not None:
            pieces = (probability.read(*piece)[:, code] for piece in chunk_spans(step, probability))
            score = np.concatenate([piece.copy() for piece in pieces]) + 1e-3 * score
        rows = np.setdiff1d(np.arange(*step), barred[slice(*np.searchsorted(barred, step))], True)
        found = {
            "rows": rows,
            "score": score[rows - step[0]],
            "hash": row_hashes(values)[rows - step[0]],
        }
        best = _best(
            {name: np.concatenate([best.get(name, own[:0]), own]) for name, own in found.items()},
            count,
        )
    return best


def _best(found: Record, count: int) -> Record:
    """The highest scores, with copies of a row after all other rows."""
    order = np.lexsort((found["rows"], -found["score"]))
    is_copy = np.ones(len(order), bool)
    is_copy[np.unique(found["hash"][order], return_index=True)[1]] = False
    order = order[np.argsort(is_copy, kind="stable")[:count]]
    return {name: values[order] for name, values in found.items()}


def choose(
    samples: np.ndarray, doubt: np.ndarray, known: np.ndarray, count: int, first: np.ndarray
) -> np.ndarray:
    """Greedy V-optimal design (Ji and Han, 2012), weighted by doubt, after the `first` picks.

    Each pick is the row whose label would most lower a ridge model's variance over the doubtful
    rows. That variance then falls around it, so the next pick is unlike it.
    """
    hashes, known_hashes = row_hashes(samples), row_hashes(known)
    samples = samples.astype(np.float64)
    covariance = np.linalg.inv(gram([known]) + PENALTY * np.eye(samples.shape[1]))
    concern = gram([samples], np.sqrt(doubt))
    effects = samples @ covariance
    benefit = np.einsum("ij,ij->i", effects @ concern, effects)
    variance = 1 + np.einsum("ij,ij->i", effects, samples)
    del effects
    # Copies of a labelled or chosen row come only when no other row is left.
    is_copy, is_chosen = np.isin(hashes, known_hashes), np.zeros(len(samples), bool)
    chosen = []
    for turn in range(min(count, len(samples))):
        worth = np.select([is_chosen, is_copy], [-2, -1], benefit / variance)
        pick = int(first[turn] if turn < len(first) else worth.argmax())
        chosen.append(pick)
        is_chosen[pick], is_copy = True, is_copy | (hashes == hashes[pick])
        effect, own = covariance @ samples[pick], variance[pick]
        shares = samples @ effect / own
        overlap = samples @ (covariance @ (concern @ effect))
        benefit += shares * (shares * (effect @ concern @ effect) - 2 * overlap)
        variance -= shares**2 * own
        covariance -= np.outer(effect, effect) / own
    return np.array(chosen, np.int64)
