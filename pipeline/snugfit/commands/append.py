"""New rows join a run, after its old ones.

They go through the model into the scratch, as for `predict`. Then the ends of the run's arrays are
staged and published together. Only labels on the new rows bring a pass over the old ones.
"""

import copy
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from snugfit.applying import Fitted, apply_model
from snugfit.audit import NO_LABELS, NO_ROWS
from snugfit.commands.classify import Learning, plan_learning, plan_stage, stage_groups
from snugfit.commands.editing import with_labels
from snugfit.commands.input_stage import as_staged, readable
from snugfit.commands.predict import open_unseen, require_same_columns, unseen_workload
from snugfit.commands.shown_columns import content_digest, input_facts
from snugfit.execution.engine import Engine
from snugfit.execution.growing import Growth, Repeated, stage_growth
from snugfit.execution.memory_baseline import Caller
from snugfit.holdings import Holdings, with_skips
from snugfit.jobs.job import Job, modules_for, start_job
from snugfit.jobs.workspace import Attempt, Workspace, fingerprint, open_workspace, refuse_overlaps
from snugfit.learning.classifier import Classifier
from snugfit.learning.predictions import Tally
from snugfit.options import ModelOptions
from snugfit.options.commands import AppendOptions
from snugfit.options.declaring import part
from snugfit.planning.append_planner import AppendPlan, plan_append
from snugfit.planning.planner import Limits
from snugfit.planning.plans import ModelPlan, Plan, Workload
from snugfit.planning.resources import Resources
from snugfit.preparation.distinct_ids import (
    hash_ids,
    refuse_shared_ids,
)
from snugfit.stored_run import StoredRun
from snugfit_storage.errors import SnugfitError
from snugfit_storage.inputs.source import Column, Input, Source, TableOptions
from snugfit_storage.inputs.tables.features import TableInput
from snugfit_storage.labels.reading import Labels, count_labels, read_labels
from snugfit_storage.run import schema
from snugfit_storage.store import MemoryStore, Store
from snugfit_storage.store.rowarray import RowArray

ROW_POINTERS = f"{schema.KEPT_GRAPH}/indptr"
FEWEST_TO_JUDGE = 50  # rows, since a few may all be novel by chance


def append(run: StoredRun, options: AppendOptions, caller: Caller) -> None:
    run.require_model("append")
    fitted = ModelOptions(**run.attributes["options"])
    with start_job(options, caller, modules_for(fitted.method, fitted.classifier)) as job:
        found, options = _open(run, options, caller)
        refuse_overlaps(run.store, options.scratch, found, options.labels)
        expected = _expected_labels(run, options, found)
        job.measure_again()
        work, content = unseen_workload(run, found, job), found.fingerprint()
        if isinstance(run.store, MemoryStore):
            _leave_memory_if_full(run, _plan(run, work, expected, job).applying, job)
        with open_workspace(job, run.store, "append") as space:
            forecast = _plan(run, work, expected, job, space.folders).applying
            copy_to = space.input_copy(content) if forecast.execution.copy_input else None
            source = readable(found, job, copy_to)
            require_same_columns(source, run.attributes)
            for note in source.notes:
                job.meter.say(note)
            batch = _Batch(source, _entry(options, found, source), *_labels(run, options, source))
            if not _was_appended(run, space, batch, content):
                work = replace(as_staged(work, found, source), rows=len(batch))
                _Appending(run, space, batch, work, content).complete()


@dataclass(frozen=True)
class _Batch:
    source: Source
    entry: schema.Appended
    labels: Labels  # numbered within the batch, like the rows to skip
    skips: np.ndarray
    unlabeled: Sequence[Any]

    def __len__(self) -> int:
        return self.source.shape[0]

    def labels_from(self, first: int) -> Labels:
        return replace(self.labels, rows=first + self.labels.rows)


def _open(run: StoredRun, options: AppendOptions, caller: Caller) -> tuple[Input, AppendOptions]:
    """The columns that gave the fit its ids and its labels do so again, where they are there."""
    found = open_unseen(run, options, caller)
    for option, name in _columns_of_the_fit(run, found).items():
        is_overruled = option == "label_column" and options.labels is not None
        if name and getattr(options, option) is None and not is_overruled:
            with suppress(SnugfitError) if found.obs_columns is not None else nullcontext():
                wider = replace(options, **{option: name})
                found, options = open_unseen(run, wider, caller), wider
    if run.ids is not None and not found.has_ids:
        raise SnugfitError(
            f"The run's rows have ids, such as '{run.ids[0][:60]}', and those of {found.name} have "
            "none. Give them ids: a column named with --id-column, or a data frame's index."
        )
    return found, options


def _columns_of_the_fit(run: StoredRun, found: Input) -> dict[str, Any]:
    """By option. For a table, only those that it has and did not find by itself."""
    if not isinstance(found, TableInput):
        return {} if found.obs_columns is None else run.attributes.get("obs_columns") or {}
    roles = {role: name for name, role in run.attributes["plan"].get("treatments", ())}
    names = {
        "id_column": (run.table_schema or {}).get("id_column"),
        "label_column": roles.get("labels"),
    }
    own = {option: found.table.find(name) for option, name in names.items() if name}
    return {option: name for option, name in own.items() if name != getattr(found.roles, option)}


def _expected_labels(run: StoredRun, options: AppendOptions, found: Input) -> tuple[int, int]:
    """At most so many labels and classes are learnt from. The rows may be yet to copy."""
    given = options.labels
    if given is None and isinstance(found, Source):
        given = found.labels
    marks, table = run.unlabeled_marks(options.unlabeled), part(TableOptions, options)
    count, classes = count_labels(given, marks, table, found)
    if not count:
        return 0, 0
    held = run.stored_labels or NO_LABELS
    return len(held) + count, max(len(held.classes), classes)


def _growths(run: StoredRun, work: Workload) -> dict[str, Growth]:
    return {
        name: Growth.of(RowArray.open(run.store / name), work.rows, work.id_bytes)
        for name in (*schema.ROW_MEMBERS, ROW_POINTERS)
        if (run.store / name).names()
    }


def _plan(
    run: StoredRun, work: Workload, learnt: tuple[int, int], job: Job, folders: Sequence[Store] = ()
) -> AppendPlan:
    """`learnt` counts the labels and classes, if the classifier is to be trained again."""
    attributes, growths = run.attributes, _growths(run, work)
    options, fitted = (
        ModelOptions(**attributes["options"]),
        ModelPlan(**attributes["plan"]["model"]),
    )

    if learnt[1] > 1:  # the old experts are not applied, nor their libraries loaded
        fitted = replace(fitted, trees=False)

    def learning_disk(resources: Resources) -> int:
        samples = growths[schema.VIRTUAL_SAMPLES].grown
        if learnt[1] < 2:
            return 0
        return plan_stage(run, samples, *learnt, options, resources, Limits())[2]

    limits = job.limits(*folders)
    return plan_append(work, run.model, fitted, growths, learning_disk, job.resources, limits)


def _leave_memory_if_full(run: StoredRun, plan: Plan, job: Job) -> None:
    """A temporary run that is held in memory moves to disk where the new rows would not fit."""
    place = job.temporary_store(plan.disk, plan.memory) / "run.zarr"
    if not isinstance(place, MemoryStore):
        for key, _ in run.store.files():
            place.write(key, [run.store.read(key)])
        run.store = place


def _entry(options: AppendOptions, found: Input, source: Source) -> schema.Appended:
    address, table = input_facts(options.data, found, source)["input"], source.schema or {}
    return {
        "rows": source.shape[0],
        "input": address,
        "input_digest": content_digest(found.location) if found.location else None,
        "table": {name: table[name] for name in ("id_column", "reading") if name in table}
        | {"obs_columns": found.obs_columns},
        "attempt": "",
        "novel": None,
        "unlike": False,
    }


def _labels(
    run: StoredRun, options: AppendOptions, source: Source
) -> tuple[Labels, np.ndarray, Sequence[Any]]:
    marks = run.unlabeled_marks(options.unlabeled)
    if (given := source.labels if options.labels is None else options.labels) is None:
        return NO_LABELS, NO_ROWS, marks
    labels, skips = with_skips(
        lambda unlabeled: read_labels(
            given,
            rows=source.shape[0],
            ids=source.ids,
            unlabeled=unlabeled,
            known_classes=(run.stored_labels or NO_LABELS).classes,
            table=part(TableOptions, options),
            schema=source.schema,
            frame=options.data,
        ),
        marks,
    )
    return labels, skips, marks


def _was_appended(run: StoredRun, space: Workspace, batch: _Batch, content: str) -> bool:
    """By a job that was killed before it had tidied up, or from this very file.

    Rows with ids need no second test: they are refused by name.
    """
    same, is_noted = (
        ("rows", "input", "input_digest"),
        space.state.get("notes") == {"rows of": content},
    )
    stop = len(run)
    for entry in reversed(run.attributes.get("appended", [])):
        first = stop - entry["rows"]
        was_killed = entry["attempt"] == space.state.get("attempt")
        is_same_file = entry["input"] and all(entry.get(k) == batch.entry.get(k) for k in same)
        if (was_killed and is_noted) or (is_same_file and (was_killed or run.ids is None)):
            there = f"The run has these rows already, as rows {first:,} to {stop - 1:,}."
            if any((run.stored_labels or NO_LABELS).changes(batch.labels_from(first))[:2]):
                raise SnugfitError(f"{there} To label them, use classify.")
            space.job.meter.warn(f"{there} Nothing was added.")
            return True
        stop = first
    return False


class _Appending:
    """The work on one batch. Making it plans all of that work, under the run's lock."""

    def __init__(
        self, run: StoredRun, space: Workspace, batch: _Batch, work: Workload, content: str
    ) -> None:
        self.run, self.space, self.batch, self.content = run, space, batch, content
        self.attributes, self.first = run.attributes, len(run)
        before = Holdings.of(run)
        self.after = self._holdings_after(before)
        self.groups, labels = self.after.changed_groups(before), self.after.labels
        learns = labels is not before.labels and len(labels.classes) > 1
        counts = (len(labels), len(labels.classes)) if learns else (0, 0)
        self.plan, self.growths = (
            _plan(run, work, counts, space.job, space.folders),
            _growths(run, work),
        )
        self.learning = Learning()
        if learns:
            options = ModelOptions(**self.after.options)
            samples = self.growths[schema.VIRTUAL_SAMPLES].grown
            self.learning = plan_learning(run, space, labels, options, samples)
        # What is learnt anew is replaced whole.
        self.staged = {n: g for n, g in self.growths.items() if n not in self.learning.members}

    def _holdings_after(self, before: Holdings) -> Holdings:
        batch, job = self.batch, self.space.job
        after = replace(before, changes=None, unlabeled=batch.unlabeled)
        if batch.labels:
            after = with_labels(after, batch.labels_from(self.first), self.first + batch.skips, job)
        elif len(batch.skips):
            after = after.skipping(self.first + batch.skips)
        if batch.source.ids is not None and self.run.ids is None:
            job.meter.say(f"The run has no ids, so those of {batch.source.name} are not kept.")
        return after

    def complete(self) -> None:
        members = [growth.member(name) for name, growth in self.staged.items()]
        if schema.IDS in self.growths and schema.ID_HASHES not in self.growths:
            members.append(schema.ID_HASHES)
        members += [group.path for group, _ in self.groups]
        labels, execution = self.batch.labels, self.plan.applying.execution
        identity = fingerprint(
            self.attributes["revision"],
            self.content,
            *(labels.rows, labels.codes, labels.classes, self.batch.skips),
            *(execution.block_rows, execution.exchanges.wave_blocks, self.plan.held_ids),
            self.learning.blocks,
        )
        self.space.complete(
            identity,
            self._carry_out,
            inputs=[self.batch.source],
            members=[*members, *self.learning.members],
            drops_on_purpose=True,  # nothing is dropped, so there is no need to look
        )

    def _carry_out(self, attempt: Attempt) -> schema.Attributes:
        self.space.note({"rows of": self.content})
        engine, source, home = attempt.engine, self.batch.source, attempt.engine.scratch / "new"
        growths, plan = dict(self.staged), self.plan
        if schema.IDS in growths:
            with engine.stage("ids", plan.slots, plan.task_bytes) as within:
                growths[schema.ID_HASHES] = self._check_ids(within, home)
        elif source.ids is not None:
            source = copy.copy(source)
            source.ids = None
        tally = self._apply(engine.within("batch"), source, home)

        def new_rows(name: str) -> Column:
            if name == ROW_POINTERS:  # the kept graph has no edge of theirs
                return Repeated(self.growths[name].old[-1], len(self.batch))
            return RowArray.open(home / name)

        with engine.stage("join", plan.slots, plan.task_bytes) as within:
            stage_growth(within, growths, {n: new_rows(n) for n in growths}, attempt.staged)
        edited = stage_groups(attempt.staged, self.groups, self.after)
        learnt = self.learning.carry_out(
            attempt, lambda name: self.growths[name].with_rows(new_rows(name))
        )
        return self.attributes | self._counted(tally, attempt.name) | edited | learnt

    def _apply(self, engine: Engine, source: Source, home: Store) -> Tally | None:
        run, plan = self.run, self.plan.applying
        # Not from the run's cache, where it would stay while the next one is learnt.
        classifier = StoredRun(run.store).classifier
        if self.learning.members and isinstance(classifier, Classifier):
            classifier = replace(classifier, members=[])  # only its novelty is wanted
        fitted = Fitted(run.model, run.pool, classifier, plan.data["labels"])
        return apply_model(engine, plan, fitted, source, home, home)

    def _check_ids(self, engine: Engine, home: Store) -> Growth:
        """The hashes of the run's ids are kept, so that later batches need not read the ids."""
        source, old = self.batch.source, self.growths.get(schema.ID_HASHES)
        assert source.ids is not None
        new = hash_ids(engine, "new", source.ids, home / schema.ID_HASHES)
        if old is None:
            hashes = hash_ids(engine, "old", self.growths[schema.IDS].old, engine.scratch / "old")
            old = Growth(hashes, len(new), is_in_run=False)
        refuse_shared_ids(engine, old.old, new, source.ids, self.plan.held_ids, source.name)
        return old

    def _counted(self, tally: Tally | None, attempt: str) -> schema.Attributes:
        """The attributes that count rows, now with the new ones."""
        entry, first = self.batch.entry | {"attempt": attempt}, self.first
        entries, rows = [*self.attributes.get("appended", []), entry], first + len(self.batch)
        if not (summary := copy.deepcopy(self.attributes["summary"])) or tally is None:
            return {"rows": rows, "appended": entries}
        usual = summary.setdefault("unreached_before_appending", summary["unreached_share"])
        entry["novel"] = tally.novel
        entry["unlike"] = _have_drifted(entries, usual)
        summary["unreached_share"] = (summary["unreached_share"] * first + tally.novel) / rows
        for line, count in zip(summary["per_class"], tally.predicted.tolist(), strict=True):
            line["predicted_share"] = (line["predicted_share"] * first + count) / rows
        return {"rows": rows, "appended": entries, "summary": summary}


def _have_drifted(entries: Sequence[schema.Appended], usual_novel_share: float) -> bool:
    """The last batch, with as many before it as it takes to tell."""
    rows = novel = 0
    for entry in reversed(entries):
        if entry["novel"] is not None:
            rows, novel = rows + entry["rows"], novel + entry["novel"]
        if rows >= FEWEST_TO_JUDGE:
            return Tally(np.array([rows]), novel, np.empty(0)).shares(usual_novel_share)["unlike"]
    return False
