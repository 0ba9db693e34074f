"""Plans for the work on a finished run, whose model is given."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from snugfit.embedding.model import Model
from snugfit.embedding.pool import LINK_COLUMNS, searched_pool_rows
from snugfit.options import ModelOptions
from snugfit.planning.classifier_stage import Classify
from snugfit.planning.embedding_stages import Linking, VirtualSamples
from snugfit.planning.input_stages import Copy, Reduce, read_rows
from snugfit.planning.planner import Limits, choose_blocks, choose_reading, refuse_disk
from snugfit.planning.plans import Exchanges, ExecutionPlan, ModelPlan, Plan, StagePlan, Workload
from snugfit.planning.resources import Need, Resources, within_memory
from snugfit.planning.stage import Sizes
from snugfit_storage.store.rowarray import RowArray

WAVE_BYTES = 4 * 10**9  # at worst: usual data takes a quarter of that
FEW_ROWS = 32
USUAL_BLOCK = 8192


def plan_pass(
    rows: int, need_at: Callable[[int], Need], resources: Resources, work: str, chunk_rows: int = 1
) -> tuple[int, int]:
    """The block size and the tasks at once, for work that has one stage."""

    def attempt(within: Resources) -> tuple[int, dict[str, Need]] | None:
        return choose_blocks(
            rows, within, lambda size: {work: need_at(min(size, rows))}, multiple_of=chunk_rows
        )

    block_rows, stages = within_memory(resources, attempt, work)
    return block_rows, resources.slots(stages[work])


def plan_classify(
    work: Workload,
    fitted: ModelPlan,
    samples: RowArray,
    reweigh: bool,
    options: ModelOptions,
    resources: Resources,
    limits: Limits,
) -> tuple[Classify, int, int]:
    """The stage, its tasks at once, and its disk."""
    pool_rows = fitted.pool_rows or searched_pool_rows(work.rows)
    stage = Classify(replace(fitted, pool_rows=pool_rows), work, options, USUAL_BLOCK)
    stage = replace(stage, model=stage.largest_within(resources))
    block_rows, slots = plan_pass(
        work.rows,
        lambda rows: replace(stage, block_rows=rows).memory(),
        resources,
        "classifying",
        samples.chunk_rows,
    )
    stage = replace(stage, block_rows=block_rows)
    columns = (samples.shape[1] if reweigh else 0) + (0 if fitted.pool_rows else LINK_COLUMNS)
    rewritten = 4 * columns * (work.rows + samples.chunk_rows)
    refuse_disk(disk := sum(stage.disk(Exchanges())) + rewritten, limits)
    return stage, slots, disk


def plan_predict(
    work: Workload,
    model: Model,
    fitted: ModelPlan,
    resources: Resources,
    limits: Limits,
    besides: int = 0,
) -> Plan:
    """`besides` is the disk that the rest of the job takes."""
    if work.rows < FEW_ROWS:
        resources = replace(resources, threads=1)  # handing tasks over would outlast them
    index = model.graph.index if model.graph else None
    nodes = int(np.diff(index.block_nodes).max()) if index else 0
    if model.graph:
        fitted = replace(fitted, probes=min(model.graph.probes, len(model.graph.index.centroids)))

    def needs_at(block_rows: int, copy_input: bool) -> dict[str, Need]:
        sizes = Sizes(fitted, work, ModelOptions(), block_rows, copy_input)
        needs = {
            kind.name: stage.memory() for kind in (Copy, Reduce) if (stage := kind.of(sizes)).runs()
        }
        task = VirtualSamples.of(sizes).task_bytes(nodes, extended=bool(index))
        if not (index and len(index.pool_starts)):
            task = max(
                task, Linking.of(replace(sizes, model=replace(fitted, graph_rows=0))).memory().task
            )
        needs[VirtualSamples.name] = Need(task, sent=sizes.cell_bytes)
        return needs | {Classify.name: Classify.of(sizes).predicting()}

    copy_input, block_rows, stages = within_memory(
        resources,
        lambda within: choose_reading(work, within, needs_at, limits.block_rows),
        "predicting",
    )
    sizes = Sizes(fitted, work, ModelOptions(), block_rows, copy_input)
    row_bytes = Reduce.of(sizes).row_bytes + 4 * (fitted.columns + LINK_COLUMNS)
    row_bytes += Classify.of(sizes).row_bytes
    results = (work.rows + min(sizes.rows, 4096)) * row_bytes + 10**5 + besides
    if copy_input:
        results += work.staging_disk
    if resources.workers:
        results += max(need.sent for need in stages.values())
    wave = VirtualSamples.of(sizes).extension_in_flight(index.blocks, fitted.probes) if index else 1
    refuse_disk(results + wave, limits)
    room = min(limits.disk - results, max(WAVE_BYTES, 1000 * fitted.graph_rows))
    wave_blocks = max(1, min(sizes.blocks, int(room // wave)))
    where, exchanges = (resources.threads, resources.workers), Exchanges(wave_blocks=wave_blocks)
    execution = ExecutionPlan(block_rows, read_rows(work), copy_input, *where, exchanges)
    most = results + wave * wave_blocks
    planned = {
        name: StagePlan(resources.slots(need), resources.projected(need), most)
        for name, need in stages.items()
    }
    return Plan(work.sizes, resources.budget, fitted, execution, planned)
