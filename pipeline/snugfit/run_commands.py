"""Work on a finished run: new labels, and unseen rows."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from snugfit.caller import Caller
from snugfit.classifier.predictor import write_predictions
from snugfit.classifier.priors import class_shares
from snugfit.classifier.training import classify
from snugfit.intake import describe_input, readable, take_in_rows
from snugfit.job import KERNEL_MODULES, Job, start_job
from snugfit.model import (
    Extension,
    reweigh_virtual_samples,
    write_eigenvalues,
    write_virtual_samples,
)
from snugfit.options import JobOptions, ModelOptions
from snugfit.planning.plans import ModelPlan, Plan, Workload
from snugfit.planning.run_planner import plan_classify, plan_predict
from snugfit.rows import RowBlocks
from snugfit.workspace import Workspace, fingerprint, open_workspace, refuse_overlaps
from snugfit_storage.errors import SnugfitError
from snugfit_storage.labels import read_labels
from snugfit_storage.places import refuse_overlap
from snugfit_storage.readers import open_input
from snugfit_storage.rowarray import RowArray, read_metadata, write_group
from snugfit_storage.run_format import work_folder
from snugfit_storage.source import Input, Source, TableOptions
from snugfit_storage.store import Store, open_store

if TYPE_CHECKING:
    from snugfit.run import Run

LABEL_MEMBERS = ("prediction", "probability", "model/classifier", "model/labels")


def relabel(
    run: Run,
    given: Any,
    *,
    replace_labels: bool,
    unlabeled: Any,
    changes: dict[str, Any],
    job_options: JobOptions,
    caller: Caller,
) -> None:
    """`changes` are new values for the classifier's options."""
    run.require_model("classify")
    with (
        start_job(job_options, caller, KERNEL_MODULES) as job,
        open_workspace(run.store, "classify", job_options.scratch) as space,
    ):
        # Read under the lock, or two jobs could each lose the other's labels.
        attributes, model, held = run.attributes, run.model, run.labels
        kept = None if replace_labels else held
        labels = read_labels(
            given,
            rows=len(run),
            ids=run.ids,
            unlabeled=unlabeled,
            known_classes=kept.classes if kept else (),
        )
        labels = kept.merged(labels) if kept else labels
        labels.require_two_classes()
        options = ModelOptions(**attributes["options"] | changes)
        class_shares(options.class_prior, labels.classes)
        samples, reduced = run.virtual_samples, RowArray.open(run.store / "model/reduced")
        factors = model.weights(len(labels)) / model.weights(len(held) if held else 0)
        reweigh = bool((factors != 1).any())
        job.measure_again()
        job.meter.folders = space.folders
        work = Workload(len(run), 0, reduced.shape[1], len(labels), len(labels.classes))
        block_rows, slots, training = plan_classify(
            work, samples, reweigh, options, job.resources, job.limits(*space.folders)
        )
        blocks = RowBlocks(len(run), block_rows)

        def carry_out(earlier: dict[str, Any] | None) -> dict[str, Any]:
            attempt = space.begin(earlier)
            space.note({"block_rows": block_rows})
            engine = job.engine(attempt.scratch, [space.folder], resumed=attempt.resumed)
            with engine.stage("classify", slots) as engine:
                current = samples
                if reweigh:
                    place = attempt.staged / "virtual_samples"
                    current = reweigh_virtual_samples(engine, samples, blocks, place, factors)
                summary = classify(
                    engine, model, labels, current, reduced, blocks, attempt.staged, training
                )
                write_group(attempt.staged)
                write_group(attempt.staged / "model")
                space.verify(engine)
            news = {
                "classes": labels.classes,
                "summary": summary,
                "classify_cost": job.meter.cost(),
            }
            return attributes | news | {"options": attributes["options"] | changes}

        identity = fingerprint(
            attributes["revision"], options, labels.rows, labels.codes, labels.classes, block_rows
        )
        space.complete(
            identity, job.meter, carry_out, [*LABEL_MEMBERS, *["virtual_samples"] * reweigh]
        )


def predict(
    run: Run,
    data: Any,
    out: Any,
    overwrite: bool,
    table: TableOptions,
    job_options: JobOptions,
    caller: Caller,
) -> Store:
    run.require_model("predict")
    model, fitted = run.model, run.attributes
    with start_job(job_options, caller, ["faiss"] * bool(model.graph)) as job:
        schema = read_metadata(run.store / "model/schema")["attributes"]["schema"]
        if isinstance(data, np.ndarray) and data.ndim == 1 < fitted["plan"]["data"]["columns"]:
            data = data[None]
        found = open_input(data, table, like=schema)
        _require_same_columns(found, fitted)
        target = None if out is None else open_store(out)
        if target is not None:
            refuse_overlaps(target, job_options.scratch, found)
            refuse_overlap(run.store.location, target.location)
        job.measure_again()
        work = replace(
            describe_input(found, job, model.reduction.dimensions), classes=len(fitted["classes"])
        )
        limits = job.limits(work_folder(target) if target else job.temporary_root() / "snugfit")
        plan = plan_predict(
            work, model, ModelPlan(**fitted["plan"]["model"]), job.resources, limits
        )
        if target is None:
            target = job.temporary_store(plan.disk, plan.memory, beside=run.store) / "run.zarr"
        with open_workspace(target, "predict", job_options.scratch) as space:
            job.meter.folders = space.folders
            space.refuse_occupied(overwrite)
            copy_to = space.input_copy(found.fingerprint()) if plan.execution.copy_input else None
            source = readable(found, job, copy_to)
            _require_same_columns(source, fitted)
            identity = fingerprint(
                fitted["revision"],
                found.fingerprint() if out else "",
                plan.execution.block_rows,
                plan.execution.exchanges.wave_blocks,
            )
            space.complete(
                identity,
                job.meter,
                lambda earlier: _apply(run, source, plan, job, space, earlier),
            )
    return target


def _apply(
    run: Run, source: Source, plan: Plan, job: Job, space: Workspace, earlier: dict[str, Any] | None
) -> dict[str, Any]:
    model, fitted, predictor = run.model, run.attributes, run.predictor
    attempt = space.begin(earlier)
    space.note({"block_rows": plan.execution.block_rows})
    staged, blocks = attempt.staged, RowBlocks(source.shape[0], plan.execution.block_rows)
    engine = job.engine(attempt.scratch, [space.folder], [source], attempt.resumed)
    with engine.stage("reduce", plan.stages["reduce"].threads) as stage:
        places = attempt.scratch / "reduced", staged / "ids"
        reduced = take_in_rows(
            stage, source, model.reduction, blocks, plan.execution.read_rows, *places
        )
    with engine.stage("virtual samples", plan.stages["virtual samples"].threads) as stage:
        extension = Extension(plan.model.probes, plan.execution.exchanges.wave_blocks)
        count = fitted["summary"]["labels"] if fitted["summary"] else 0
        samples = write_virtual_samples(
            stage,
            model,
            reduced,
            blocks,
            staged / "virtual_samples",
            labels=count,
            graph_rows=extension,
        )
        write_eigenvalues(staged, model)
    shares = None
    if predictor:
        with engine.stage("classify", plan.stages["classify"].threads) as stage:
            counts = write_predictions(
                stage, predictor, model.sketch, samples, reduced, blocks, staged
            )
        shares = {
            name: (counts[name] / blocks.rows).tolist() for name in ("predicted", "unreached")
        }
    write_group(staged)
    space.verify(engine)
    cost = job.meter.cost() | {"resumed": attempt.resumed}
    return {
        "rows": blocks.rows,
        "classes": fitted["classes"],
        "shares": shares,
        "plan": plan.to_dict(),
        "cost": cost,
    }


def _require_same_columns(found: Input, fitted: dict[str, Any]) -> None:
    columns = fitted["plan"]["data"]["columns"]
    if found.shape_is_exact and found.shape[1] != columns:
        raise SnugfitError(
            f"{found.name} has {found.shape[1]:,} columns, and the run was fitted on {columns:,}. "
            "Give the same columns, in the same order."
        )
