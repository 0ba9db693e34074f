"""Changing what a finished run holds. Its predictions are replaced together with its labels."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from snugfit.embedding.model import reweigh_virtual_samples
from snugfit.embedding.pool import add_searched_pool
from snugfit.execution.memory_baseline import Caller
from snugfit.execution.rows import RowBlocks
from snugfit.holdings import Holdings
from snugfit.jobs.job import Job, modules_for, start_job
from snugfit.jobs.workspace import Attempt, Workspace, fingerprint, open_workspace
from snugfit.learning.priors import class_shares
from snugfit.learning.rows import Geometry, RowArrays
from snugfit.learning.training import classify
from snugfit.options import JobOptions, ModelOptions
from snugfit.planning.classifier_stage import Classify
from snugfit.planning.planner import Limits
from snugfit.planning.plans import ModelPlan, Workload
from snugfit.planning.resources import Resources
from snugfit.planning.run_planner import plan_classify
from snugfit.stored_run import StoredRun
from snugfit_storage.labels.reading import Labels
from snugfit_storage.run import schema
from snugfit_storage.store import Store
from snugfit_storage.store.records import Record
from snugfit_storage.store.rowarray import METADATA, RowArray, write_group

Edit = Callable[[Holdings, Job], Holdings]
Members = Callable[[str], RowArray]  # opens a run's arrays by name


class Learning(NamedTuple):
    carry_out: Callable[[Attempt, Members], schema.Attributes] = lambda _attempt, _members: {}
    members: Sequence[str] = ()  # that it replaces
    blocks: RowBlocks | None = None


def revise(
    run: StoredRun, given: JobOptions, caller: Caller, edit: Edit, *, on_purpose: bool = True
) -> None:
    """Apply an edit, whole or not at all. What it drops is saved first, unless `on_purpose`."""
    stored = run.attributes.get("options", {})
    modules = modules_for("", getattr(given, "classifier", None) or stored.get("classifier", ""))
    with (
        start_job(given, caller, modules) as job,
        open_workspace(job, run.store, "classify") as space,
    ):
        # Read under the lock, or two jobs could each lose the other's labels.
        attributes, before = run.attributes, Holdings.of(run)
        after = edit(before, job)
        changed, labels = after.changed_groups(before), after.labels
        members = [group.path for group, _ in changed]
        if "model_id" not in attributes:
            members.append(f"{schema.MODEL.path}/{METADATA}")
        learning = Learning()
        if labels is not before.labels:
            options = ModelOptions(**after.options)
            learning = plan_learning(run, space, labels, options, run.virtual_samples)

        def carry_out(attempt: Attempt) -> schema.Attributes:
            edited = stage_groups(attempt.staged, changed, after)
            learnt = learning.carry_out(attempt, lambda name: RowArray.open(run.store / name))
            return attributes | edited | learnt

        given_labels = labels.rows, labels.codes, labels.classes
        identity = fingerprint(
            attributes["revision"], after.options, *given_labels, members, learning.blocks
        )
        members = list(dict.fromkeys([*members, *learning.members]))
        space.complete(identity, carry_out, members=members, drops_on_purpose=on_purpose)


def stage_groups(
    staged: Store, changed: Sequence[tuple[schema.Group, Record]], held: Holdings
) -> schema.Attributes:
    """Stage the groups that changed, and give the attributes that go with them."""
    for group, record in changed:
        (staged / group.path).remove()  # an earlier attempt's
        if len(record["rows"]):
            group.save(staged, record)
    write_group(staged)  # there is something to publish, even if all goes
    return {"changes": held.changes, "unlabeled": [str(value) for value in held.unlabeled]}


def _reweighing(run: StoredRun, labels: int) -> np.ndarray:
    """The factors that bring the virtual samples to that count of labels."""
    learnt_from = (run.attributes["summary"] or {}).get("labels", 0)
    return run.model.weights(labels) / run.model.weights(learnt_from)


def plan_stage(
    run: StoredRun,
    samples: RowArray,
    labels: int,
    classes: int,
    options: ModelOptions,
    resources: Resources,
    limits: Limits,
) -> tuple[Classify, int, int]:
    plan, table = run.attributes["plan"], run.model.reduction.has_table_columns
    sizes = {"rows": len(samples), "labels": max(2, labels), "classes": max(2, classes)}
    work = Workload(**plan["data"] | sizes, has_table_columns=table)
    reweigh = bool((_reweighing(run, (classes > 1) * labels) != 1).any())
    fitted = ModelPlan(**plan["model"])
    return plan_classify(work, fitted, samples, reweigh, options, resources, limits)


def plan_learning(
    run: StoredRun, space: Workspace, labels: Labels, options: ModelOptions, samples: RowArray
) -> Learning:
    """For virtual samples of that shape. Labels of fewer than two classes leave no predictions."""
    attributes, model, job, pool = run.attributes, run.model, space.job, run.pool
    if can_learn := len(labels.classes) > 1:
        class_shares(options.class_prior, labels.classes)
    factors = _reweighing(run, can_learn * len(labels))
    reweigh = bool((factors != 1).any())
    job.measure_again()
    counts, limits = (len(labels), len(labels.classes)), job.limits(*space.folders)
    stage, slots, _ = plan_stage(run, samples, *counts, options, job.resources, limits)
    blocks = RowBlocks(len(samples), stage.block_rows)
    training = stage.training(job.resources.slots(stage.last_pass_memory()))

    def carry_out(attempt: Attempt, member: Members) -> schema.Attributes:
        with attempt.engine.stage(stage.name, slots) as engine:
            current, staged = member(schema.VIRTUAL_SAMPLES), attempt.staged
            if reweigh:
                current = reweigh_virtual_samples(engine, current, blocks, staged, factors)
            if not can_learn:
                return {"classes": [], "summary": None, "options": vars(options)}
            reduced = member(schema.REDUCED_ROWS)
            linked = pool or add_searched_pool(engine, reduced, blocks, staged, options.seed)
            links = member(schema.LINKS) if pool else RowArray.open(staged / schema.LINKS)
            wide = member(schema.WIDE_ROWS) if model.reduction.wide.width else None
            arrays = RowArrays(Geometry.of(model), current, reduced, links, wide)
            summary = classify(engine, model, linked, labels, arrays, blocks, staged, training)
        attributes["plan"]["model"] = vars(stage.model)
        return {
            "classes": labels.classes,
            "summary": summary,
            "options": vars(options),
            "plan": attributes["plan"],
        }

    members = [*schema.LABEL_MEMBERS, *([] if pool else [schema.POOL.path, schema.LINKS])]
    members += [schema.VIRTUAL_SAMPLES] * reweigh
    return Learning(carry_out, members, blocks)
