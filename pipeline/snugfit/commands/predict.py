"""Unseen rows through the model of a finished run."""

from dataclasses import replace

from snugfit.applying import Fitted, apply_model
from snugfit.commands.input_stage import describe_input, readable
from snugfit.commands.opening import open_data
from snugfit.commands.shown_columns import input_facts
from snugfit.execution.memory_baseline import Caller
from snugfit.jobs.job import Job, start_job
from snugfit.jobs.workspace import Attempt, fingerprint, open_workspace, refuse_overlaps
from snugfit.options.commands import AppendOptions, PredictOptions
from snugfit.planning.plans import ModelPlan, Plan, Workload
from snugfit.planning.run_planner import plan_predict
from snugfit.stored_run import StoredRun
from snugfit_storage.errors import SnugfitError
from snugfit_storage.inputs.source import Input, Source
from snugfit_storage.run import schema
from snugfit_storage.run.publishing import work_folder
from snugfit_storage.run.versions import Version, one_version
from snugfit_storage.store import Store, open_store
from snugfit_storage.store.overlap import refuse_overlap


def predict(run: StoredRun, options: PredictOptions, caller: Caller) -> Store:
    run.require_model("predict")
    confirm = Version(run.store, fitted := run.attributes)
    model, data, out = run.model, options.data, options.out
    with start_job(options, caller, ["faiss"] if model.graph else []) as job:
        found = open_unseen(run, options, caller)
        target = None if out is None else open_store(out)
        if target is not None:
            refuse_overlaps(target, options.scratch, found)
            refuse_overlap(run.store.location, target.location)
        job.measure_again()
        work = unseen_workload(run, found, job)
        limits = job.limits(work_folder(target) if target else job.temporary_root() / "snugfit")
        plan = plan_predict(
            work, model, ModelPlan(**fitted["plan"]["model"]), job.resources, limits
        )
        if target is None:
            target = job.temporary_store(plan.disk, plan.memory, beside=run.store) / "run.zarr"
        with open_workspace(job, target, "predict") as space:
            space.refuse_occupied(options.overwrite)
            copy_to = space.input_copy(found.fingerprint()) if plan.execution.copy_input else None
            source = readable(found, job, copy_to)
            require_same_columns(source, fitted)
            for note in source.notes:
                job.meter.say(note)
            identity = fingerprint(
                fitted["revision"],
                found.fingerprint() if out else "",
                plan.execution.block_rows,
                plan.execution.exchanges.wave_blocks,
            )

            def carry_out(attempt: Attempt) -> schema.Attributes:
                with one_version(run.store):
                    confirm()
                    return _apply(run, source, plan, attempt) | input_facts(data, found, source)

            space.complete(identity, carry_out, inputs=[source])
    return target


def _apply(run: StoredRun, source: Source, plan: Plan, attempt: Attempt) -> schema.Attributes:
    fitted, rows = run.attributes, source.shape[0]
    parts = Fitted(run.model, run.pool, run.classifier, plan.data["labels"])
    home, shares = attempt.engine.scratch / "unseen", None
    if tally := apply_model(attempt.engine, plan, parts, source, home, attempt.staged):
        shares = tally.shares((fitted["summary"] or {})["unreached_share"])
    return {
        "rows": rows,
        "classes": fitted["classes"],
        "shares": shares,
        "unlabeled": fitted["unlabeled"],
        "plan": plan.to_dict(),
    }


def open_unseen(run: StoredRun, options: PredictOptions | AppendOptions, caller: Caller) -> Input:
    data, fitted = options.data, run.attributes
    is_single_row = getattr(data, "ndim", 2) == 1 and fitted["plan"]["data"]["columns"] > 1
    if is_single_row:
        data = data.to_frame().T.infer_objects() if hasattr(data, "to_frame") else data[None]
    found = open_data(data, options, caller, run.table_schema)
    require_same_columns(found, fitted)
    return found


def unseen_workload(run: StoredRun, found: Input, job: Job) -> Workload:
    fitted = run.attributes
    return replace(
        describe_input(found, job, run.model.reduction.dimensions),
        classes=len(fitted["classes"]),
        labels=fitted["summary"]["labels"] if fitted["summary"] else 0,
    )


def require_same_columns(found: Input, fitted: schema.Attributes) -> None:
    columns = fitted["plan"]["data"]["columns"]
    if found.shape_is_exact and found.shape[1] != columns:
        raise SnugfitError(
            f"{found.name} has {found.shape[1]:,} columns, and the run was fitted on {columns:,}. "
            "Give the same columns, in the same order."
        )
