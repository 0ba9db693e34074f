"""From labels and stored rows to a classifier, its predictions and their summary."""

import functools
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from snugfit.embedding.model import Model
from snugfit.embedding.pool import Pool
from snugfit.execution.engine import Engine, Span, spans
from snugfit.execution.rows import RowBlocks, drawn
from snugfit.learning import blend
from snugfit.learning.calibration import fit_calibration, softmax
from snugfit.learning.classifier import Classifier, Member, scorer_of, scorer_record
from snugfit.learning.experts import diffusion, kernel, logistic, mixture, spectral, svm, trees
from snugfit.learning.experts.beliefs import beliefs
from snugfit.learning.experts.protocol import Scorer, Trained
from snugfit.learning.labelled import Capacity, Problem, gather_problem
from snugfit.learning.novelty import Novelty, fit_novelty
from snugfit.learning.predictions import NOVEL, write_predictions
from snugfit.learning.priors import class_shares
from snugfit.learning.rows import RowArrays
from snugfit.learning.shares import corrected_shares, likely_shares, match_shares
from snugfit.learning.summary import HeldOut, estimate, summarise
from snugfit.preparation import kinds
from snugfit_storage.labels.reading import Labels
from snugfit_storage.run import schema
from snugfit_storage.store import Store
from snugfit_storage.store.records import Record

PRIOR_VALUES = 2**19
AMPLE_SKILL = 0.6


class Expert(NamedTuple):
    train: Callable[[Problem], Trained]
    scale: float | None = (
        1.0  # of its logits. Regressions on one-hot labels have none of their own.
    )
    needs_reach: bool = False  # it goes by the unlabelled rows, and errs where no label is near


# The slowest come first, since they are trained side by side.
EXPERTS = {
    "boosting": Expert(trees.train_boosted),
    "logistic": Expert(logistic.train),
    "diffusion": Expert(diffusion.train, needs_reach=True),
    "forest": Expert(trees.train_forest),
    "kernel": Expert(kernel.train, None),
    "mixture": Expert(mixture.train, 1 / 3, needs_reach=True),
    "graph": Expert(spectral.train_on_graph, None, needs_reach=True),
    "samples": Expert(spectral.train_on_kernel, None),
    "svm": Expert(svm.train, None),
}
NOVELTY = "novelty"  # no expert, but fitted beside them
ALONE = "logistic"  # the model on the labelled rows alone


@dataclass(frozen=True)
class Training:
    blends: bool  # the papers' methods keep to a linear model on their virtual samples
    classifier: str
    class_prior: Mapping[Any, float] | str | None
    anchors: int
    trees: bool
    seed: int
    predicting_slots: int  # that pass needs less memory than training


def classify(
    engine: Engine,
    model: Model,
    pool: Pool,
    labels: Labels,
    arrays: RowArrays,
    blocks: RowBlocks,
    run: Store,
    training: Training,
) -> dict[str, Any]:
    """Write the classifier, the labels and the predictions into `run`, and return the summary."""

    # `classify` plans anew in each attempt, and passes of another capacity are of no use.
    learning = engine.within(f"learning-{training.anchors}-{training.trees}")

    def learn() -> Record:
        classifier, held_out, believed = _learn(
            learning, model, pool, labels, arrays, blocks, training
        )
        run.remove(schema.BLEND.path)
        classifier.save(run)
        estimated = np.frombuffer(json.dumps(estimate(held_out, labels.classes)).encode(), np.uint8)
        return {"estimate": estimated, "positions": believed[0], "belief": believed[1]}

    learnt, classifier = engine.once("classifier", learn), Classifier.load(run)
    engine.discard(learning.scratch)
    engine = replace(engine, slots=training.predicting_slots)
    tally = write_predictions(engine, classifier, classifier.classes, arrays, blocks, run, labels)
    tally.belief[learnt["positions"]] = learnt["belief"]
    schema.LABELS.save(run, {"rows": labels.rows, "codes": labels.codes, "belief": tally.belief})
    return summarise(json.loads(learnt["estimate"].tobytes()), classifier, labels, tally)


def chosen_experts(model: Model, problem: Problem, training: Training) -> list[str]:
    if training.classifier == "svm":
        return ["svm"]
    if not training.blends:
        return ["graph" if model.graph else "samples"]
    classes, capacity = problem.classes, problem.capacity
    if training.classifier == "ridge":
        return ["kernel", "graph"]
    has_trees = training.trees and model.reduction.has_table_columns
    able = {
        "boosting": has_trees and len(problem.codes) >= trees.BOOSTED_LABELS_PER_CLASS * classes,
        "logistic": _affords_logistic(problem),
        "diffusion": model.reduction.kind != kinds.TABLE and classes <= diffusion.MOST_CLASSES,
        "forest": has_trees,
        "kernel": classes <= capacity.anchors // 2,
        "mixture": True,
        "graph": True,
    }
    return [name for name in EXPERTS if able.get(name)]


def _affords_logistic(problem: Problem) -> bool:
    return problem.classes * problem.rows.reduced.shape[1] <= problem.capacity.values // 4


def _learn(
    engine: Engine,
    model: Model,
    pool: Pool,
    labels: Labels,
    arrays: RowArrays,
    blocks: RowBlocks,
    training: Training,
) -> tuple[Classifier, HeldOut, tuple[np.ndarray, np.ndarray]]:
    counts = np.bincount(labels.codes, minlength=len(labels.classes))
    blends_table = model.reduction.kind == kinds.TABLE and training.blends
    prior = blend.OF_TABLES if blends_table else blend.OF_SIGNALS
    capacity, shares = (
        Capacity(training.anchors, len(counts)),
        likely_shares(counts, prior.evenness),
    )
    side = model.reduction.side.astype(np.int64)
    problem = gather_problem(
        engine, labels, arrays, blocks, pool, capacity, shares, side, training.seed
    )
    names, truth = chosen_experts(model, problem, training), problem.codes[problem.held]
    jobs = list(dict.fromkeys([*names, *[ALONE] * _affords_logistic(problem), NOVELTY]))
    results = engine.map("experts", functools.partial(_train, problem), jobs)
    found = dict(zip(jobs, results, strict=True))
    experts = {name: (scorer_of(found[name]), float(found[name]["scale"])) for name in names}
    coarseness = (model.graph.index.nodes if model.graph else blocks.rows) / len(pool)
    classifier, logits, noise = _blended(experts, found, problem, counts, prior, coarseness)

    random = problem.random[: 2 * capacity.scored_rows]
    random_novelty = classifier.novelty(random.links)[1]
    random_logits = problem.score(classifier.logits, random)
    if (stated := class_shares(training.class_prior, labels.classes)) is not None:
        shift = _offsets_for_prior(engine, classifier, arrays, blocks, stated, training.seed)
        likely = stated
    else:
        ordinary = random_logits[random_novelty < NOVEL]
        stated, shift = corrected_shares(counts, ordinary, logits, truth, prior.evenness)
        likely = shares * np.exp(shift)
    shift, slips = shift.astype(np.float32), (noise * likely).astype(np.float32)
    classifier = replace(classifier, offsets=classifier.offsets + shift, noise=slips)
    held_out = HeldOut(
        truth,
        classifier.probabilities(logits + shift, np.zeros(len(truth))),
        found[ALONE]["held_out"].argmax(axis=1) if ALONE in found else None,
        np.bincount(problem.all_codes, minlength=len(counts)),
        stated,
        softmax(logits).max(axis=1),
        softmax(random_logits).max(axis=1),
        problem.random_numbers[: len(random)],
        random_novelty,
        random,
    )
    return classifier, held_out, beliefs(list(experts.values()), problem, held_out.chances)


def _blended(
    experts: Mapping[str, tuple[Scorer, float]],
    found: Mapping[str, Record],
    problem: Problem,
    counts: np.ndarray,
    prior: blend.DomainPrior,
    coarseness: float,
) -> tuple[Classifier, np.ndarray, float]:
    """At the fitted temperature, with its held-out logits and the share of rows that it misses."""
    truth = problem.codes[problem.held]
    shown = {n: blend.Showing(*(found[n][f] for f in blend.Showing._fields)) for n in experts}
    if len(experts) > 1:
        weights, centres, offsets = blend.blend_weights(
            shown, truth, counts, problem.shares, prior, coarseness
        )
    else:
        weights, offsets = dict.fromkeys(experts, 1.0), np.zeros(len(counts), np.float32)
        centres = dict.fromkeys(experts, offsets)
    far_weights = _far_weights(weights, shown, truth, prior)
    members = [
        Member(name, *expert, centres[name], *both)
        for name, expert in experts.items()
        if any(both := (weights.get(name, 0.0), far_weights.get(name, 0.0)))
    ]
    unreached = found[NOVELTY].pop("unreached")
    logits = offsets + sum(
        m.weight_at(unreached)[:, None] * (shown[m.name].held_out - m.centre) for m in members
    )
    factor, noise, _ = fit_calibration(logits, truth)
    members = [
        replace(m, weight=factor * m.weight, far_weight=factor * m.far_weight) for m in members
    ]
    novelty = Novelty(**found[NOVELTY])
    offsets = (factor * offsets).astype(np.float32)
    return Classifier(members, novelty, offsets, np.zeros_like(offsets)), factor * logits, noise


def _far_weights(
    weights: Mapping[str, float],
    shown: Mapping[str, blend.Showing],
    truth: np.ndarray,
    prior: blend.DomainPrior,
) -> Mapping[str, float]:
    """Where no label reaches, the experts that need none near them take over, if they have skill.

    With few labels, rows are unreached by chance, and the others still know them best.
    """
    total = sum(weights.values())
    far = {name: weights.get(name, 0.0) for name in shown if not EXPERTS[name].needs_reach}
    if ALONE in far:
        far[ALONE] = max(far[ALONE], total / 2)
    if not any(far.values()):
        return weights
    skill = blend.skill(
        shown[ALONE if ALONE in far else max(far, key=far.__getitem__)], truth, prior
    )
    moved = min(1.0, (skill / AMPLE_SKILL) ** 2)
    return {
        name: (1 - moved) * weights.get(name, 0.0)
        + moved * far.get(name, 0.0) * total / sum(far.values())
        for name in shown
    }


def _train(problem: Problem, name: str) -> Record:
    if name == NOVELTY:
        novelty, unreached = fit_novelty(problem)
        return vars(novelty) | {"unreached": unreached}
    expert = EXPERTS[name]
    scorer, held_out = expert.train(problem)
    random = problem.score(scorer.logits, problem.random[: len(problem.neighbours)])
    scale = expert.scale
    if scale is None:  # a typical row then has the odds of a fairly sure one
        spread = np.sqrt(problem.classes * random.var(axis=1).mean())
        scale = (np.log(problem.classes) + 2) / max(float(spread), 1e-3)
    logits = held_out, random, problem.score(scorer.logits, problem.neighbours)
    held_out, random, neighbours = (blend.evidence(part, scale, blend.FLOOR) for part in logits)
    shown = blend.showing(held_out, random, neighbours, problem.shares)
    return scorer_record(scorer) | shown._asdict() | {"scale": scale}


def _offsets_for_prior(
    engine: Engine,
    classifier: Classifier,
    arrays: RowArrays,
    blocks: RowBlocks,
    prior: np.ndarray,
    seed: int,
) -> np.ndarray:
    share = max(256, PRIOR_VALUES // len(prior)) / blocks.rows
    task = functools.partial(_sampled_logits, classifier, arrays, share, seed)
    return match_shares(engine.map("prior", task, blocks.spans).joined()["logits"], prior)


def _sampled_logits(
    classifier: Classifier, arrays: RowArrays, share: float, seed: int, span: Span
) -> Record:
    rows, logits = drawn(span, share, seed), [np.empty((0, classifier.classes), np.float32)]
    for step in spans(len(rows), 512):
        logits.append(classifier.logits(arrays[rows[slice(*step)]]))
    return {"logits": np.concatenate(logits)}
