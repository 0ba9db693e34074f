"""The plan for appending. Its parts are planned together, so a refusal names what all need."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from snugfit.embedding.model import Model
from snugfit.execution.growing import Growth
from snugfit.options import ModelOptions
from snugfit.planning.planner import Limits
from snugfit.planning.plans import ModelPlan, Plan, Workload
from snugfit.planning.resources import Need, Resources, within_memory
from snugfit.planning.run_planner import plan_predict
from snugfit.planning.stage import Sizes
from snugfit.preparation.distinct_ids import comparing_bytes, hashes_disk
from snugfit_storage.errors import BudgetError
from snugfit_storage.run import schema

FEWEST_HELD_IDS = 2**15


class AppendPlan(NamedTuple):
    applying: Plan  # the model, to the new rows
    held_ids: int  # by a task that compares them
    slots: int  # of the tasks that compare ids or lengthen arrays
    task_bytes: float


def plan_append(
    work: Workload,
    model: Model,
    fitted: ModelPlan,
    growths: Mapping[str, Growth],
    learning_disk: Callable[[Resources], int],
    resources: Resources,
    limits: Limits,
) -> AppendPlan:
    """`learning_disk` plans the learning from new labels, if there is any, and may refuse it."""
    has_ids = schema.IDS in growths
    held = Sizes(fitted, work, ModelOptions(), work.rows, work.read_bytes is None).held

    def need(held_ids: int) -> Need:
        copying = max(growth.memory for growth in growths.values())
        return Need(max(copying, has_ids * comparing_bytes(held_ids)), held=held)

    def attempt(within: Resources) -> int | None:
        try:
            plan_predict(work, model, fitted, within, Limits(block_rows=limits.block_rows))
            return learning_disk(within) if within.slots(need(fewest)) else None
        except BudgetError:
            return None

    held_ids, fewest = work.rows, min(work.rows, FEWEST_HELD_IDS)
    besides = within_memory(resources, attempt, "appending")
    besides += sum(growth.disk for growth in growths.values()) + work.is_staged * work.staging_disk
    if has_ids:
        unhashed = 0 if schema.ID_HASHES in growths else len(growths[schema.IDS].old)
        besides += 2 * hashes_disk(work.rows + unhashed)
    while not resources.slots(need(held_ids)):
        held_ids = max(fewest, held_ids // 2)
    return AppendPlan(
        plan_predict(work, model, fitted, resources, limits, besides),
        held_ids,
        resources.slots(need(held_ids)),
        resources.task_bytes(need(held_ids)),
    )
