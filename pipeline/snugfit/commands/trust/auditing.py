"""Drawing a fair sample, keeping its labels, and certifying a precision from them."""

import functools
from dataclasses import replace
from typing import Any

import numpy as np

from snugfit.audit import (
    DRAWN,
    NO_LABELS,
    NO_ROWS,
    OWN,
    SKEWED,
    Audit,
    FairSample,
    agreement,
    estimates,
    fair_sample,
    places_in_draw,
    skip_marks,
)
from snugfit.commands.classify import revise
from snugfit.commands.editing import likely_slips
from snugfit.execution.engine import Span, spans
from snugfit.execution.memory_baseline import Caller
from snugfit.execution.rows import CHUNK_BYTES, chunk_spans, drawn
from snugfit.holdings import Holdings, read_for
from snugfit.jobs.job import Job
from snugfit.jobs.scan import scan
from snugfit.learning.certification import Thresholds, chance_of_gap, fewest_labels
from snugfit.options.commands import AuditOptions, SuggestOptions
from snugfit.planning.resources import Need
from snugfit.stored_run import StoredRun
from snugfit_storage.errors import SnugfitError
from snugfit_storage.run.versions import one_version
from snugfit_storage.store.records import Record
from snugfit_storage.store.rowarray import RowArray

DRAW_STEP = 2**16
SURVEYED_ROWS = 100_000
BEYOND_CHANCE = 1e-5
LEFT_BY_A_SURVEY = 25 * 10**6  # resident afterwards, when the same command goes on to certify


def draw(run: StoredRun, given: SuggestOptions, caller: Caller) -> np.ndarray:
    if given.hunt is not None:
        raise SnugfitError("A hunt is no fair sample. Give only one of --random and --hunt.")
    rows = NO_ROWS

    def note_draw(held: Holdings, _: Job) -> Holdings:
        nonlocal rows
        rows, audit = next_in_order(len(run), given.count, given.seed, held)
        return replace(held, audit=audit)

    revise(run, given, caller, note_draw)
    return rows


def next_in_order(
    population: int, count: int, seed: int, held: Holdings
) -> tuple[np.ndarray, Audit]:
    """The first rows of a random order that await a label, and the audit that knows of them.

    Labels from before the run grew count again where that order comes upon their rows.
    """
    audit, trained = held.audit, held.labels.rows
    settled = np.concatenate([trained, np.setdiff1d(held.skipped, audit.entries.rows)])
    settled = np.union1d(settled, audit.current(population))
    rows, wanted = NO_ROWS, count + len(audit.entries)
    for span in spans(population, DRAW_STEP):
        more = np.setdiff1d(np.arange(*span), settled[slice(*np.searchsorted(settled, span))], True)
        rows = np.concatenate([rows, more])
        rows = rows[np.argsort(places_in_draw(rows, seed))[:wanted]]
    if not len(places := np.flatnonzero(~np.isin(rows, audit.entries.rows))[:count]):
        raise SnugfitError("Every row has a label or is skipped, so there is none to draw.")
    reached = rows[: places[-1] + 1] if len(places) == count else rows
    draws = audit.draws.without(trained).extended(reached, seed, population)
    return rows[places], audit._replace(draws=draws)


def audit(run: StoredRun, given: AuditOptions, caller: Caller) -> dict[str, Any]:
    if given.labels is not None:
        revise(
            run, given, caller, functools.partial(add_audit_labels, run, given), on_purpose=False
        )
    elif given.replace:
        raise SnugfitError("--replace needs the new audit labels. Name them with --labels.")
    with one_version(run.store):
        return estimates(run) or {
            "labels": 0,
            "rows": len(run),
            "accuracy": None,
            "shares": {},
            "notes": [],
        }


def add_audit_labels(run: StoredRun, given: AuditOptions, held: Holdings, job: Job) -> Holdings:
    audit, unlabeled = held.audit, given.unlabeled or held.unlabeled
    known = [*run.classes, *held.labels.classes, *([] if given.replace else audit.labels.classes)]
    read, skips = read_for(run, given.labels, unlabeled, known)
    new = read.merged(skip_marks(skips)).without(held.labels.rows)
    if not new:
        raise SnugfitError(
            f"{read.name} has no label of a row that the model has not learnt from. Draw rows to "
            "audit with suggest --random."
        )
    if given.replace:
        audit = Audit(draws=audit.draws.without(np.setdiff1d(audit.entries.rows, new.rows)))
    populations, is_new = (
        audit.draws.population_of(new.rows),
        ~np.isin(new.rows, audit.entries.rows),
    )
    origins = np.full(len(new), DRAWN)
    is_own = populations == 0
    # A sample of the user's own meets a few drawn rows by chance.
    if 2 * np.count_nonzero(is_own & is_new) > np.count_nonzero(is_new):
        is_own[:] = True
    if (is_own & is_new).any():
        is_fair = _may_be_random(run, new.rows[is_own], held, job)
        origins[is_own], populations[is_own] = OWN if is_fair else SKEWED, len(run)
    audit = audit.merged(new, origins, populations)
    notes = likely_slips(known, held.labels.merged(audit.labels))
    if trained := len(read) + len(skips) - len(new):
        notes.append(
            f"Ignored {trained:,} of the labels, since the model has learnt from their rows."
        )
    for note in (*notes, *audit.fair_sample(len(run), held.labels.rows).notes):
        job.meter.warn(note)
    return replace(held, audit=audit, unlabeled=unlabeled).skipping(skips)


def _may_be_random(run: StoredRun, rows: np.ndarray, held: Holdings, job: Job) -> bool:
    """Whether these rows are like the others in their confidence and their predicted class."""
    earlier = held.audit.populations[held.audit.populations < len(run)].max(initial=0)
    if rows.min() >= earlier and (1 - earlier / len(run)) ** len(rows) < BEYOND_CHANCE:
        return False  # they are all among the appended rows
    if not run.classes:
        return True
    others, own = _survey(run, rows, held.labels.rows, job, LEFT_BY_A_SURVEY)
    return all(chance_of_gap(own[name], others[name]) > BEYOND_CHANCE for name in own)


def certify(run: StoredRun, precision: float, job: Job, then: int = 0) -> dict[str, Any]:
    """`then` is the memory of what the command does next, so that one refusal covers both."""
    trained = (run.stored_labels or NO_LABELS).rows
    sample = fair_sample(run) or FairSample(NO_LABELS, NO_ROWS, len(run), [])
    rows = np.concatenate([sample.labels.rows, sample.unknown])
    others, own = _survey(run, rows, trained, job, then)
    if not len(others["confidence"]):
        raise SnugfitError("Every row has a label already, so there is no prediction to certify.")
    is_right = np.pad(agreement(run, sample.labels), (0, len(sample.unknown)))
    thresholds = Thresholds.of(others["confidence"])
    tally = thresholds.tally(own["confidence"], is_right)
    found: dict[str, Any] = {
        "precision": precision,
        "threshold": None,
        "coverage": 0.0,
        "more_labels": 0,
    }
    found |= {"labels": len(sample.labels), "notes": sample.notes}
    if sample.population != len(run):
        share = abs(len(run) - sample.population) / max(1, sample.population)
        more = max(1, round(share * len(rows)))
        return found | _uncertified(more, "The audit does not cover all rows.")
    if len(rows) and (place := thresholds.certified(*tally, precision)) is not None:
        threshold, coverage = thresholds.values[place], thresholds.coverage[place]
        return found | {"threshold": float(threshold), "coverage": float(coverage), "reason": None}
    needed = thresholds.labels_needed(*tally, precision, len(run) - len(trained))
    cause = f"{len(sample.labels):,} audit labels do not prove a precision of {100 * precision:g}%."
    if needed is None and len(rows) < (fewest := fewest_labels(precision)):
        needed = fewest
    return found | _uncertified(needed and needed - len(rows), cause)


def _uncertified(more: int | None, cause: str) -> dict[str, Any]:
    remedy = (
        f"It needs about {more:,} more: label rows from suggest --random, and audit them."
        if more
        else "At this rate of errors no audit will. Add training labels, or ask for less."
    )
    return {"more_labels": more, "reason": f"{cause} {remedy}"}


def _survey(
    run: StoredRun, rows: np.ndarray, trained: np.ndarray, job: Job, then: int
) -> tuple[Record, Record]:
    """The confidence and predicted class of a large sample of unlabelled rows, and of `rows`."""
    probability, order = run.probability, np.argsort(rows)
    task = functools.partial(
        _survey_block, probability, SURVEYED_ROWS / max(1, len(run) - len(trained))
    )
    size = 16 * (min(len(run), SURVEYED_ROWS) + len(rows))
    # What follows has its own margin, and comes when the tasks have ended.
    need = Need(4 * CHUNK_BYTES + size, max(6 * size, int(then / job.resources.slack)))
    with scan(job, run.store, probability, need, "auditing") as rows_pass:
        found = rows_pass.map("survey", task, rows[order], trained).joined()
    names, back = ("confidence", "class"), np.argsort(order)
    return {n: found[n] for n in names}, {n: found[f"own {n}"][back] for n in names}


def _survey_block(
    probability: RowArray, share: float, span: Span, own: np.ndarray, trained: np.ndarray
) -> Record:
    parts: dict[str, list[np.ndarray]] = {}
    for step in chunk_spans(span, probability):
        chances = probability.read(*step)
        others = np.setdiff1d(
            drawn(step, share, 1), trained[slice(*np.searchsorted(trained, step))], True
        )
        for prefix, rows in (("", others), ("own ", own[slice(*np.searchsorted(own, step))])):
            taken = chances[rows - step[0]]
            parts.setdefault(f"{prefix}confidence", []).append(taken.max(axis=1))
            parts.setdefault(f"{prefix}class", []).append(taken.argmax(axis=1))
    return {name: np.concatenate(values) for name, values in parts.items()}
