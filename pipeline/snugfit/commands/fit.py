"""Around the main job: opening the input, planning, resuming, and publishing the run."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from snugfit.audit import NO_LABELS, NO_ROWS, Audit, labels_record
from snugfit.commands.editing import likely_slips, require_a_class
from snugfit.commands.input_stage import (
    as_staged,
    describe_input,
    expected_labels,
    labels_for,
    readable,
)
from snugfit.commands.opening import open_data
from snugfit.commands.shown_columns import input_facts
from snugfit.execution.engine import Engine
from snugfit.execution.memory import release_freed_memory
from snugfit.execution.memory_baseline import Caller
from snugfit.fitting import PlannedFit
from snugfit.holdings import with_skips
from snugfit.jobs.input_watch import InputWatch
from snugfit.jobs.job import Job, modules_for, start_job
from snugfit.jobs.kept_labels import carried, labels_of, rescue_before_replacing, stage_others
from snugfit.jobs.workspace import Attempt, Workspace, fingerprint, open_workspace, refuse_overlaps
from snugfit.learning.priors import class_shares
from snugfit.options import ModelOptions
from snugfit.options.commands import FitOptions
from snugfit.options.declaring import part
from snugfit.planning.input_stages import Sample
from snugfit.planning.planner import Limits, plan_fit, plan_resumed, reduction_mode, sampling_slots
from snugfit.planning.plans import Plan, Workload
from snugfit.preparation.reduction import Reduction, learn_reduction
from snugfit.preparation.sampling import draw_sample, sample_rows, sparse_values_per_row
from snugfit.preparation.wide import most_wide_bytes
from snugfit_storage.errors import SnugfitError
from snugfit_storage.inputs.source import Input, Source
from snugfit_storage.labels.reading import Labels
from snugfit_storage.run import schema
from snugfit_storage.run.held import Held
from snugfit_storage.run.publishing import work_folder
from snugfit_storage.store import RemoteStore, Store, open_store
from snugfit_storage.store.rowarray import write_group


class _Given(NamedTuple):
    labels: Labels = NO_LABELS
    skips: np.ndarray = NO_ROWS
    notes: Sequence[str] = ()

    @property
    def to_learn(self) -> Labels | None:
        """A single class is kept until a second arrives."""
        return self.labels if len(self.labels.classes) > 1 else None

    def stage(self, kept: Held | None, staged: Store) -> None:
        """All that the classifier does not."""
        if kept:
            stage_others(kept, staged)
        if self.labels and not self.to_learn:
            schema.ONE_CLASS.save(staged, labels_record(self.labels))
        if len(self.skips):
            earlier = kept.groups.get("skipped", {}).get("rows", NO_ROWS) if kept else NO_ROWS
            schema.SKIPPED.save(staged, {"rows": np.union1d(earlier, self.skips)})


def plan(options: FitOptions, caller: Caller) -> Plan:
    """After a look at the sample, as `fit` plans, unless the input must be copied for that."""
    run = open_store(options.out or "run.zarr")
    with start_job(options, caller, modules_for(options.method, options.classifier)) as job:
        found, given, forecast = _first_look(options, job, run)
        if forecast.execution.copy_input or not isinstance(found, Source):
            return forecast
        work, sampling = _workload(options, found, job, given), forecast.stages[Sample.name]
        scratch = job.temporary_store(sampling.disk, sampling.memory)
        engine = replace(Engine.in_memory(), scratch=scratch)
        work = _as_sampled(work, _learn_reduction(engine, found, work, options))
        return plan_fit(work, options, job.resources, _limits(options, job, run))


def fit(options: FitOptions, caller: Caller) -> Store:
    run = None if options.out is None else open_store(options.out)
    if options.keep_labels and run is None:
        raise SnugfitError("--keep-labels needs the run that holds them. Name it with --out.")
    with start_job(options, caller, modules_for(options.method, options.classifier)) as job:
        found, given, forecast = _first_look(options, job, run)
        watch, content = InputWatch(found), found.fingerprint()
        if run is None:
            run = job.temporary_store(forecast.disk, forecast.memory) / "run.zarr"
        else:
            refuse_overlaps(run, options.scratch, found, options.labels)
        with open_workspace(job, run, "fit") as space:
            space.refuse_occupied(options.overwrite)
            copied = forecast.execution.copy_input
            with watch.reading():
                source = readable(found, job, space.input_copy(content) if copied else None)
                facts = input_facts(options.data, found, source)
            if kept := _kept(options, run, source):
                options = replace(options, unlabeled=options.unlabeled or kept.context["unlabeled"])
            if source is not found or options.keep_labels:
                given = given or _read_labels(options, source, kept)
                job.measure_again()
            given = given or _Given()
            for note in given.notes:
                job.meter.warn(note)
            labels = given.labels
            work = replace(
                as_staged(_workload(options, source, job, given), found, source),
                sparse_values=sparse_values_per_row(source),
                remote=isinstance(space.scratch, RemoteStore),
            )
            named = labels.rows, labels.codes, labels.classes, given.skips
            identity = fingerprint(content, part(ModelOptions, options), *named)
            facts["unlabeled"] = [str(value) for value in options.unlabeled or ()]
            facts["changes"] = {"join": labels.join, "notes": list(given.notes)}
            resumed = _resumed_plan(space, space.earlier_notes(identity), work, options)
            carry_out = _OpenedFit(
                options, space, source, given, work, resumed, facts, kept
            ).carry_out
            space.complete(identity, carry_out, inputs=[source], may_resume=bool(resumed))
    return run


def _first_look(
    options: FitOptions, job: Job, run: Store | None
) -> tuple[Input, _Given | None, Plan]:
    """All that can be refused before anything is written, and the plan that `plan` shows."""
    found = open_data(options.data, options, job.caller)
    given = None if options.keep_labels else _read_labels(options, found)
    job.measure_again()
    work = _workload(options, found, job, given)
    return found, given, plan_fit(work, options, job.resources, _limits(options, job, run))


def _limits(options: FitOptions, job: Job, run: Store | None) -> Limits:
    folder = work_folder(run) if run else job.temporary_root() / "snugfit"
    return job.limits(folder, open_store(options.scratch) / "snugfit" if options.scratch else None)


def _read_labels(options: FitOptions, found: Input, kept: Held | None = None) -> _Given | None:
    held = labels_of(kept) if kept else None
    labels, skips = with_skips(
        lambda marks: labels_for(replace(options, unlabeled=marks), found, held),
        options.unlabeled or (),
    )
    if labels is None:
        return None
    if not len(skips):
        require_a_class(labels)
    labels, notes = Audit.from_record(kept.groups.get("audit") if kept else None).kept_apart_from(
        labels
    )
    if len(labels.classes) > 1:
        class_shares(options.class_prior, labels.classes)  # refuse a wrong one before the work
    return _Given(labels, skips, notes + likely_slips(held.classes if held else (), labels))


def _kept(options: FitOptions, run: Store, source: Source) -> Held | None:
    """What the run that is being replaced hands on. Labels beyond reading stop the fit now."""
    old = rescue_before_replacing(run)
    if not (options.keep_labels and old.held.groups):
        return None
    return carried(run, old, source.shape[0], source.ids)


def _workload(options: FitOptions, found: Input, job: Job, given: _Given | None) -> Workload:
    if found.shape[0] < 2 and found.shape_is_exact:
        raise SnugfitError(f"{found.name} has a single row. A fit needs at least two.")
    work = describe_input(found, job, reduction_mode(options, *found.shape)[1])
    if options.method == "auto":
        work = replace(work, wide_bytes=most_wide_bytes(work.columns, work.dimensions))
    if given and given.labels:
        labels = given.to_learn or NO_LABELS
        return replace(work, labels=len(labels), classes=len(labels.classes))
    count, classes = (0, 0) if isinstance(found, Source) else expected_labels(options, found)
    return replace(work, labels=count, classes=classes)


def _learn_reduction(
    engine: Engine, source: Source, work: Workload, options: FitOptions
) -> Reduction:
    shape, sparse_values = source.shape, work.sparse_values
    mode, _ = reduction_mode(options, *shape)
    count = shape[0] if mode == "span" else sample_rows(shape, sparse_values)
    sample = draw_sample(engine, source, count, sparse_values, options.seed)
    release_freed_memory()  # what reading took must not add to what learning takes
    known, is_sparse = source.column_kinds(), sparse_values is not None
    return learn_reduction(sample, options, known, is_sparse=is_sparse, reduce=mode)


def _as_sampled(work: Workload, reduction: Reduction) -> Workload:
    return replace(
        work,
        dimensions=reduction.dimensions,
        most_dimensions=work.dimensions,
        wide_bytes=reduction.wide.row_bytes,
        has_table_columns=reduction.has_table_columns,
    )


def _resumed_plan(
    space: Workspace, notes: dict[str, Any] | None, work: Workload, options: ModelOptions
) -> Plan | None:
    if not notes:
        return None
    job, earlier = space.job, Plan.from_dict(notes)
    plan = plan_resumed(earlier, work, options, job.resources, job.limits(*space.folders))
    too_large = "The earlier attempt is too large for this budget: starting again."
    job.meter.say("Resuming from the finished blocks." if plan else too_large)
    return plan


@dataclass(frozen=True)
class _OpenedFit:
    options: FitOptions
    space: Workspace
    source: Source
    given: _Given
    work: Workload
    resumed_plan: Plan | None
    facts: schema.Attributes
    kept: Held | None

    def carry_out(self, attempt: Attempt) -> schema.Attributes:
        job, options, work, engine = self.space.job, self.options, self.work, attempt.engine
        slots = sampling_slots(work, options, job.resources, job.limits(*self.space.folders))
        with engine.stage("sample", slots) as stage:
            learn = partial(_learn_reduction, stage.within("work"), self.source, work, options)
            learnt = stage.once("reduction", lambda: learn().to_record())
            stage.discard(stage.scratch / "work")
        work = _as_sampled(work, reduction := Reduction.from_record(learnt))
        plan = self.resumed_plan
        if not (plan and engine.resumed):
            plan = plan_fit(work, options, job.resources, job.limits(*self.space.folders))
        self.space.note(plan.to_dict())
        job.meter.say(repr(plan))

        planned = PlannedFit(engine, plan, work, options, attempt.staged, job.deadline)
        write_group(attempt.staged / schema.TABLE_SCHEMA, {"schema": self.source.schema})
        self.given.stage(self.kept, attempt.staged)
        return planned.run(self.source, reduction, self.given.to_learn) | {
            "rows": work.rows,
            "model_id": attempt.name,
            **self.facts,
            "preparation": reduction.description,
            "options": vars(part(ModelOptions, options)),
            "plan": plan.to_dict(),
        }
