"""Taking in the user's data: describing it to the planner, and copying it if need be."""

from dataclasses import replace

from snugfit.execution.memory import release_freed_memory
from snugfit.jobs.input_watch import InputWatch
from snugfit.jobs.job import Job
from snugfit.options.commands import FitOptions
from snugfit.options.declaring import part
from snugfit.planning.plans import Workload
from snugfit.preparation.sampling import SPARSE_DENSITY, WIDE_COLUMNS
from snugfit_storage.inputs import stage
from snugfit_storage.inputs.source import Input, Source, TableOptions
from snugfit_storage.inputs.tables.features import TableInput
from snugfit_storage.labels.leaks import refuse_leak
from snugfit_storage.labels.reading import Labels, count_labels, read_labels
from snugfit_storage.store import Store


def labels_for(options: FitOptions, found: Input, kept: Labels | None) -> Labels | None:
    """Those given, over those kept. None also where the input must be copied first,
    for its ids or its count of rows."""
    given, ids, table = options.labels, None, part(TableOptions, options)
    if isinstance(found, Source):
        given, ids = found.labels if given is None else given, found.ids
    elif found.has_ids or not found.shape_is_exact or isinstance(found, TableInput):
        return None
    if given is None:
        return kept
    labels = read_labels(
        given,
        rows=found.shape[0],
        ids=ids,
        unlabeled=options.unlabeled or (),
        known_classes=kept.classes if kept else (),
        table=table,
        schema=found.schema,
        frame=options.data,
    )
    if isinstance(found, Source):
        refuse_leak(found, labels, table)
    return kept.merged(labels) if kept else labels


def expected_labels(options: FitOptions, found: Input) -> tuple[int, int]:
    """The counts of labels and classes, for an input that is yet to be copied."""
    return count_labels(options.labels, options.unlabeled or (), part(TableOptions, options), found)


def describe_input(found: Input, job: Job, dimensions: int) -> Workload:
    """Without reading any of it."""
    rows, columns = found.shape
    is_sparse = columns > WIDE_COLUMNS and found.values_per_row < SPARSE_DENSITY * columns
    work = Workload(
        rows,
        columns,
        dimensions,
        sparse_values=max(1, found.values_per_row) if is_sparse else None,
        stored_values=max(1, int(found.values_per_row)),
        has_ids=found.has_ids,
        id_bytes=found.id_bytes,
        staging_memory=found.staging_memory(),
        staging_imports=found.staging_imports,
        staging_disk=found.staging_disk(),
        treatments=[*found.treatments(), *(("note", note) for note in found.notes)],
    )
    if isinstance(found, Source) and (found.portable or not job.resources.workers):
        return replace(work, read_bytes=found.read_bytes, chunk_rows=found.chunk_rows)
    return work


def readable(found: Input, job: Job, copy_to: Store | None) -> Source:
    """The input itself, or its copy in well-chunked rows."""
    if copy_to is None:
        assert isinstance(found, Source)
        return found
    with job.meter.stage("copy"):
        job.meter.expect(found.shape[0])
        memory = max(found.staging_memory(), int(job.resources.driver_room / job.resources.slack))
        with InputWatch(found).reading():
            copy = stage(found, copy_to, memory, job.meter.advance)
        release_freed_memory()  # the plan is made from what is resident next
        return copy


def as_staged(work: Workload, found: Input, source: Source) -> Workload:
    """The workload of `source`, which is the input that was found or a copy of it."""
    copy_bytes = 0 if source is found else found.staging_disk()
    reading = {"read_bytes": source.read_bytes, "chunk_rows": source.chunk_rows}
    return replace(work, staging_disk=copy_bytes, is_staged=True, **reading)  # type: ignore[arg-type]
