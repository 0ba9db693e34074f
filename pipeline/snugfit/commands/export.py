"""A run's results as a file, above a stated or a certified confidence."""

import os
from typing import Any

from snugfit.commands.shown_columns import InputColumns, named_inputs
from snugfit.execution.memory_baseline import Caller
from snugfit.options.commands import ExportOptions
from snugfit.stored_run import StoredRun
from snugfit_storage.errors import SnugfitError
from snugfit_storage.export.results import export, least_memory
from snugfit_storage.run.versions import one_version
from snugfit_storage.store.overlap import refuse_overlap


def results_of(run: StoredRun) -> dict[str, Any]:
    labels = run.stored_labels
    return {
        "prediction": run.prediction,
        "probability": run.probability,
        "ids": run.ids,
        "classes": run.classes,
        "novelty": run.stored_novelty,
        "given": labels.rows if labels else None,
    }


def export_run(run: StoredRun, options: ExportOptions, caller: Caller) -> None:
    run.refuse_overlap(options.file)
    for data in named_inputs(options.data):
        if isinstance(data, str | os.PathLike):
            refuse_overlap(data, options.file)
    with one_version(run.store) as confirm:
        results, least = results_of(run), options.min_confidence
        extra = (
            InputColumns(run, options.data, options.columns).for_export()
            if options.columns
            else None
        )
        needed = least_memory(options.file, len(run), len(run.classes), run.ids, extra)
        if options.precision:
            least = _certified_confidence(run, options, caller, needed)
        export(
            options.file,
            **results,
            min_confidence=least,
            probabilities=options.probabilities,
            extra=extra,
            memory=caller.require_room(options.memory, needed, "exporting"),
            confirm=confirm,
        )


def _certified_confidence(
    run: StoredRun, options: ExportOptions, caller: Caller, then: int
) -> float:
    from snugfit.commands.trust.auditing import certify
    from snugfit.jobs.job import start_job

    if options.min_confidence:
        raise SnugfitError("Give only one of --precision and --min-confidence.")
    with start_job(options, caller) as job:
        found = certify(run, options.precision or 0, job, then)
        if found["threshold"] is None:
            raise SnugfitError(" ".join([found["reason"], *found["notes"]]))
        for note in found["notes"]:
            job.meter.warn(note)
        job.meter.say(
            f"Certified from a confidence of {found['threshold']:.4g}, which "
            f"{found['coverage']:.1%} of the unlabelled rows reach."
        )
    return found["threshold"]
