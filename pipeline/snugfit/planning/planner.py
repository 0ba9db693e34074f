"""From budgets and a workload to a plan.

Memory is absorbed by smaller blocks and fewer threads first, and lowers ranks only after that.
Disk and time lower the number of rows that the eigenpairs come from, and then the ranks.
"""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import psutil

from snugfit.embedding.pool import POOL_ROWS, searched_pool_rows
from snugfit.execution.exchange import relayed_bytes
from snugfit.options import ModelOptions
from snugfit.planning import rates
from snugfit.planning.classifier_stage import Classify
from snugfit.planning.embedding_stages import (
    Eigenpairs,
    Index,
    KeepGraph,
    Kernel,
    Linking,
    Neighbours,
    VirtualSamples,
)
from snugfit.planning.input_stages import Copy, Reduce, Sample, read_rows
from snugfit.planning.plans import Exchanges, ExecutionPlan, ModelPlan, Plan, StagePlan, Workload
from snugfit.planning.resources import Need, Resources, within_memory
from snugfit.planning.stage import Sizes, Stage
from snugfit.preparation import projection
from snugfit.solvers.chebyshev import ONE_CYCLE
from snugfit.units import duration_text, size_text
from snugfit_storage.errors import BudgetError, SnugfitError

# In the order in which they run.
STAGES = (
    Copy,
    Sample,
    Reduce,
    Index,
    Neighbours,
    Eigenpairs,
    KeepGraph,
    Linking,
    Kernel,
    VirtualSamples,
    Classify,
)

EXACT_SEARCH_ROWS = 20_000
PROBES = 6
EVERY_CELL = 256  # more than that many rows can have
MOST_UNREDUCED = 8192
LOWERINGS = (1, 2, 4, 8)  # divisors of the default ranks
BLEND_PRODUCTS = 2**30  # rows × eigenvectors²
# What a longer --time buys, in turn: times the probes, a tolerance as a share of the wanted
# eigenvalues' range, and all the eigenvectors that the classes could use.
UPGRADES = ((1.6, 0, False), (2.4, 0, False), (2.4, 0.15, False), (4, 0.15, True), (8, 0.05, True))
MOST_PASSES = 100
FAIR_ROWS = 50_000  # ranks are lowered before the rows used fall below this
FEWEST_ROWS = 2_000
MOST_EXTENDED = 10**6  # each wave of rows reads the whole graph, so a larger one costs too much
WIDE_SLABS, SLABS, NARROW_SLAB = (36, 24, 16), (12, 8), 4
SHARED_SLABS = (36, 24, 16, 12, 8)
SLAB_VALUES = 2**25  # a few seconds of work, which a killed job loses
SMALL_GRAPH = 2**17
# Of the machine's memory. What is deleted before the system writes it out costs no disk traffic.
CACHED_SHARE = 1 / 11
# Shares of the last 1 - λ, where the search is exact and where it is not.
SMALL_TOLERANCE, LARGE_TOLERANCE = 0.1, 1.0
TIME_MARGIN = 0.85
TALL_CHUNK_ROWS, TALL_CHUNK_VALUES = 2**17, 2**23


@dataclass(frozen=True)
class Limits:
    disk: float = math.inf
    seconds: float = math.inf  # that are left
    block_rows: int | None = None
    disk_is_given: bool = False


def reduction_mode(options: ModelOptions, rows: int, columns: int) -> tuple[str | int, int]:
    """How rows are reduced, and the most dimensions that can come of it."""
    kernel_is_stated = options.method == "exact" or (
        options.sigma and options.method in ("nysck", "sock")
    )
    lossless = min(rows, columns)
    if options.reduce == "none" or (
        options.reduce == "auto" and kernel_is_stated and lossless <= 4096
    ):
        if lossless > MOST_UNREDUCED:
            raise SnugfitError(
                f"--reduce none would make {columns:,} dense columns, and {MOST_UNREDUCED:,} is "
                "the limit. Give a number, or auto."
            )
        return (
            ("span", rows) if 2 * rows < columns or columns > MOST_UNREDUCED else ("none", columns)
        )
    return options.reduce, min(
        columns, projection.MOST if options.reduce == "auto" else int(options.reduce)
    )


def choose_model(work: Workload, options: ModelOptions, lowering: int, most_rows: int) -> ModelPlan:
    """The defaults, with ranks divided by `lowering`, and at most `most_rows` rows."""
    if options.keep_graph and options.method not in ("auto", "lank"):
        raise SnugfitError(f"--method {options.method} has no graph to keep. Drop --keep-graph.")
    method, rows = options.method, work.rows if options.every_row else min(work.rows, most_rows)
    has_graph = method in ("auto", "lank")
    usual_transfer = "green" if has_graph else "linear"
    model = ModelPlan(method, usual_transfer if options.transfer == "auto" else options.transfer)
    for_classes = _components_for(work.classes)
    # A linear model alone cannot tell apart more classes than it has columns.
    least_rank = 0 if method == "auto" else min(work.classes, 512)
    model = replace(model, pool_rows=searched_pool_rows(work.rows))
    if has_graph:
        k = min(options.neighbors or 10, max(1, rows - 1))
        cell_rows = max(256, math.isqrt(rows) // 16)
        probes = max(PROBES, k // 16)
        is_small, passes, wanted = rows <= EXACT_SEARCH_ROWS, MOST_PASSES, for_classes
        if method == "auto":  # other experts carry the classes, so fewer and rougher vectors do
            passes = passes if is_small else ONE_CYCLE
            wanted = min(wanted, math.isqrt(BLEND_PRODUCTS // rows))
        components = options.components or max(16, least_rank, max(64, wanted) // lowering)
        model = replace(
            model,
            graph_rows=rows,
            neighbors=k,
            components=min(rows, components),
            pool_rows=max(min(rows, POOL_ROWS), 2 * rows // cell_rows),
            region_rows=max(
                cell_rows, min(rows // 32, 16 * cell_rows, 2**11 * cell_rows // work.dimensions)
            ),
            cell_rows=cell_rows,
            probes=EVERY_CELL if is_small else probes,
            iterations=options.iterations or (1000 if options.tol else passes),
            tolerance=options.tol or (SMALL_TOLERANCE if is_small else LARGE_TOLERANCE),
            is_relative=not options.tol,
        )
    if method == "exact":
        rank = min(work.rows, options.components or max(256, for_classes))
        return replace(model, kernel_rows=work.rows, landmarks=work.rows, rank=rank)
    # The blend has a kernel of its own. Of others' linear models, those on tables need this one.
    wants_kernel = work.has_table_columns or options.landmarks or options.sigma
    if method in ("sock", "nysck") or (method == "auto" and wants_kernel):
        usual = {"auto": 64, "sock": max(128, for_classes), "nysck": max(256, for_classes)}[method]
        rank = max(8, least_rank, usual // lowering)
        if options.components and method != "auto":  # there it counts the graph's
            rank = options.components
        landmarks = min(work.rows, options.landmarks or 4 * rank)
        # The map from landmarks to U has few unknowns: more rows than this add nothing measurable.
        kernel_rows = min(rows, max(2**14 if method == "auto" else 2**16, 64 * landmarks))
        kernel_rows = work.rows if options.every_row else kernel_rows
        model = replace(
            model, kernel_rows=kernel_rows, landmarks=landmarks, rank=min(rank, landmarks)
        )
    if method == "sock":
        steps = options.iterations or 200 // lowering
        model = replace(
            model, iterations=steps, tolerance=options.tol or (0 if options.iterations else 0.008)
        )
    return model


def plan_fit(work: Workload, options: ModelOptions, resources: Resources, limits: Limits) -> Plan:
    def fitting(model: ModelPlan, within: Resources) -> Plan | None:
        return _plan_execution(model, work, options, within, limits)

    def chosen(lowering: int, most_rows: int, within: Resources = resources) -> Plan | None:
        return fitting(choose_model(work, options, lowering, most_rows), within)

    def variants(model: ModelPlan) -> Iterator[Plan | None]:
        """What the disk must give up first comes last."""
        wide = replace(model, wide_bytes=work.wide_bytes)
        yield (first := fitting(wide, resources))
        lacks_disk = first is not None and first.disk > limits.disk
        if lacks_disk and model.graph_rows and not (options.tol or options.iterations):
            # Restarts triple the scratch, and are worth less than what they would cost.
            wide, model = (replace(one, iterations=ONE_CYCLE) for one in (wide, model))
            yield fitting(wide, resources)
        yield fitting(model, resources)

    hint = (
        " Or use --method nysck, which is linear in the rows." if options.method == "exact" else ""
    )
    fewest = work.rows if options.method == "exact" else min(work.rows, FEWEST_ROWS)
    whole = within_memory(
        resources, lambda r: chosen(LOWERINGS[-1], work.rows, r), "this fit", hint
    )
    least = chosen(LOWERINGS[-1], fewest) or whole
    refuse_disk(min(least.disk, whole.disk), limits)
    _refuse_time(least.seconds, limits)
    # Much of the time goes on passes that every plan needs, so a little more buys a lot.
    seconds = max(TIME_MARGIN * limits.seconds, 1.1 * least.seconds)

    def is_affordable(plan: Plan | None) -> bool:
        return plan is not None and plan.disk <= limits.disk and plan.seconds <= seconds

    def upgraded(default: Plan) -> Plan:
        """Time that the default leaves over is spent where it pays most."""
        best = default
        for model in _upgrades(default.model, work, options) if math.isfinite(seconds) else ():
            if is_affordable(plan := fitting(model, resources)) and plan:
                best = replace(plan, bought=_bought(default.model, model))
        return best

    for floor in (max(fewest, min(FAIR_ROWS, work.rows // 2)), fewest):
        for lowering in LOWERINGS:
            most_rows, fits_memory = work.rows, True
            while most_rows >= floor and fits_memory:
                for plan in variants(choose_model(work, options, lowering, most_rows)):
                    if is_affordable(plan) and plan:
                        is_default = lowering == 1 and most_rows == work.rows
                        return upgraded(plan) if is_default else plan
                fits_memory = plan is not None
                most_rows = min(int(most_rows * 0.8), MOST_EXTENDED)
    return min(least, whole, key=lambda plan: plan.disk)


def _upgrades(model: ModelPlan, work: Workload, options: ModelOptions) -> Iterator[ModelPlan]:
    """Only of sizes that are not pinned."""
    may_converge = not (options.tol or options.iterations)
    for factor, tolerance, for_all_classes in UPGRADES if model.graph_rows else ():
        better = replace(model, anchors=0)
        if model.probes < EVERY_CELL:
            better = replace(better, probes=round(factor * model.probes))
        if tolerance and may_converge:
            better = replace(
                better, tolerance=min(tolerance, model.tolerance), iterations=MOST_PASSES
            )
        if for_all_classes and not options.components:
            components = min(model.graph_rows, _components_for(work.classes))
            better = replace(better, components=max(model.components, components))
        yield better


def _bought(default: ModelPlan, model: ModelPlan) -> list[str]:
    gains = {
        f"nearer neighbours, from {model.probes} cells": model.probes > default.probes,
        "converged eigenvectors": model.tolerance < default.tolerance,
        f"{model.components} eigenvectors": model.components > default.components,
    }
    return [words for words, is_gained in gains.items() if is_gained]


def _components_for(classes: int) -> int:
    return min(classes + max(32, classes // 4), 512)


def _refuse_time(needed: float, limits: Limits) -> None:
    """Only what is far out of reach, since the need is an estimate."""
    if needed > 2 * limits.seconds + 2:
        raise BudgetError(
            "The time budget is too small to give every row its result, which takes about "
            f"{duration_text(needed)}. Pass --time {math.ceil(needed + 2)}s or more."
        )


def refuse_disk(needed: int, limits: Limits) -> None:
    if needed > limits.disk:
        given = limits.disk_is_given
        remedy = "The smallest that works is --disk" if given else "Free some, or pass --disk"
        raise BudgetError(
            f"{size_text(limits.disk)} of disk cannot hold the results. "
            f"{remedy} {math.ceil(1.02 * needed / 1e6) + 2}MB."
        )


def plan_resumed(
    earlier: Plan, work: Workload, options: ModelOptions, resources: Resources, limits: Limits
) -> Plan | None:
    """The earlier model, blocks and exchanges on today's resources, if they fit those."""
    if limits.disk_is_given and earlier.disk > limits.disk:
        return None
    work = replace(work, dimensions=earlier.data["dimensions"], most_dimensions=work.dimensions)
    work = replace(work, wide_bytes=earlier.model.wide_bytes, has_table_columns=earlier.model.trees)
    limits = replace(limits, block_rows=earlier.execution.block_rows)
    return _plan_execution(
        earlier.model, work, options, resources, limits, earlier.execution.exchanges
    )


def sampling_slots(
    work: Workload, options: ModelOptions, resources: Resources, limits: Limits
) -> int:
    """The sample is drawn before the plan is made, since it decides the reduced dimensions."""
    stage = Sample(ModelPlan(options.method, options.transfer), work, options, work.rows)
    # Where it does not fit, planning the whole job raises the refusal that covers every stage.
    return (
        resources.slots(stage.memory())
        or plan_fit(work, options, resources, limits).stages[stage.name].threads
    )


def choose_blocks(
    rows: int,
    resources: Resources,
    needs_at: Callable[[int], dict[str, Need]],
    *,
    pinned: int | None = None,
    remote: bool = False,
    multiple_of: int = 1,
) -> tuple[int, dict[str, Need]] | None:
    """The largest usual block at which the most threads can work, if any fits."""
    best, most = None, 0
    for block_rows in [pinned] if pinned else _block_sizes(rows, resources, remote):
        block_rows += -block_rows % multiple_of
        stages = needs_at(block_rows)
        slots = [resources.slots(need) for need in stages.values()]
        if all(slots) and sum(slots) > most:
            best, most = (block_rows, stages), sum(slots)
        if most == resources.threads * len(slots):
            break
    return best


def _block_sizes(rows: int, resources: Resources, remote: bool) -> Iterator[int]:
    """Exchanges cost blocks² requests, so blocks grow with √rows. Larger ones gain nothing."""
    size = max(8192, (128 if remote else 32) * math.isqrt(rows))
    size = min(size, max(2048, rows // (2 * resources.threads * max(1, resources.workers))))
    while size >= 256:
        step = min(4096, 2 ** int(math.log2(size)) // 2)
        yield size + -size % step
        size = size * 3 // 4


def choose_reading(
    work: Workload,
    resources: Resources,
    needs_at: Callable[[int, bool], dict[str, Need]],
    pinned: int | None,
) -> tuple[bool, int, dict[str, Need]] | None:
    """Whether to copy the input first, and the blocks. It is read in place where that fits."""
    choices: tuple[bool, ...] = (False, True)
    if work.is_staged or work.read_bytes is None:
        choices = (not work.is_staged,)
    elif work.chunk_rows > TALL_CHUNK_ROWS and work.chunk_rows * work.columns > TALL_CHUNK_VALUES:
        choices = (True, False)  # each block would decode so tall a chunk all over again
    for copy_input in choices:
        at = functools.partial(needs_at, copy_input=copy_input)  # type: ignore[call-arg]
        if found := choose_blocks(work.rows, resources, at, pinned=pinned, remote=work.remote):
            return copy_input, *found
    return None


def _choose_slab(stage: Eigenpairs, resources: Resources) -> tuple[int, bool, int]:
    """The columns held where no core is left idle, whether with the matrix, and who shares them."""
    nodes, slots = stage.model.graph_rows, resources.slots(stage.memory())
    if not resources.workers and nodes > SMALL_GRAPH:
        for columns in _evenly(SHARED_SLABS, stage.subspace):
            need = stage.memory_with_slab(resources.slack, columns, False, slots)
            if (columns * nodes <= 2 * SLAB_VALUES or columns <= SLABS[0]) and resources.slots(
                need
            ):
                return columns, False, slots
    tasks = min(slots * max(1, resources.workers), -(-nodes // stage.block_rows))
    widths = [*(wide for wide in WIDE_SLABS if wide * nodes <= SLAB_VALUES), *SLABS]
    widths = _evenly(widths, stage.subspace)
    choices = [(columns, False) for columns in widths]
    if stage.work.remote or nodes <= SMALL_GRAPH:
        # A pass costs mostly its requests, so it pays to hold the matrix and even a narrow slab.
        choices = [(columns, held) for held in (True, False) for columns in [*widths, NARROW_SLAB]]
    for columns, with_matrix in choices:
        need = stage.memory_with_slab(resources.slack, columns, with_matrix)
        if tasks * columns <= stage.subspace and resources.slots(need) == slots:
            return columns, with_matrix, 0
    return 0, False, 0


def _evenly(widths: Sequence[int], columns: int) -> list[int]:
    """Each width, cut to the least multiple of four that takes no more slabs."""
    return [4 * math.ceil(columns / math.ceil(columns / width) / 4) for width in widths]


def _choose_exchanges(sizes: Sizes, disk: float, workers: int) -> Exchanges:
    """As much in flight at once as the disk that is left allows, and the page cache holds."""
    if not sizes.model.graph_rows:
        return Exchanges()
    room = {name: disk - used for name, used in _disk_by_stage(sizes, Exchanges(0, 0, 0)).items()}
    cached = psutil.virtual_memory().total * CACHED_SHARE * max(1, workers // 8)
    solving, searching, extending = (
        Eigenpairs.of(sizes),
        Neighbours.of(sizes),
        VirtualSamples.of(sizes),
    )
    column = solving.column_in_flight
    # Three columns at worst are some 25 as a rule. Fewer lose more than the cache saves.
    halos = min(solving.subspace * column, max(cached, 3 * column), room[solving.name] / 2)
    search_blocks = min(sizes.node_blocks, room[searching.name] / searching.block_in_flight)
    wave_blocks: float = sizes.blocks
    if extending.is_extended:
        in_flight = min(room[extending.name], max(cached, 1000 * sizes.model.graph_rows))
        wave_blocks = min(wave_blocks, in_flight / extending.block_in_flight)
    return Exchanges(int(max(column, halos)), int(max(1, search_blocks)), int(max(1, wave_blocks)))


def _stages(sizes: Sizes) -> list[Stage]:
    return [stage for kind in STAGES if (stage := kind.of(sizes)).runs()]


def _disk_by_stage(sizes: Sizes, exchanges: Exchanges) -> dict[str, int]:
    """Scratch and output together."""
    kept, peaks = 2 * 10**6, {}
    if sizes.copy_input or sizes.work.is_staged:
        kept += sizes.work.staging_disk
    relayed = relayed_bytes(sizes.node_blocks, sizes.work.remote)
    for stage in _stages(sizes):
        disk = stage.disk(exchanges)
        kept += disk.kept
        peaks[stage.name] = kept + disk.scratch + min(relayed, disk.scratch)
    return peaks


def _plan_execution(
    model: ModelPlan,
    work: Workload,
    options: ModelOptions,
    resources: Resources,
    limits: Limits,
    exchanges: Exchanges | None = None,
) -> Plan | None:
    def needs_at(block_rows: int, copy_input: bool) -> dict[str, Need]:
        sizes = Sizes(model, work, options, block_rows, copy_input)
        return {stage.name: stage.memory() for stage in _stages(sizes)}

    if not (found := choose_reading(work, resources, needs_at, limits.block_rows)):
        return None
    copy_input, block_rows, _ = found
    if work.labels and not model.anchors:
        model = Classify(model, work, options, block_rows, copy_input).largest_within(resources)
    sizes, needs = (
        Sizes(model, work, options, block_rows, copy_input),
        needs_at(block_rows, copy_input),
    )
    slab = _choose_slab(Eigenpairs.of(sizes), resources) if model.graph_rows else (0, False, 0)
    if slab[0]:
        needs[Eigenpairs.name] = Eigenpairs.of(sizes).memory_with_slab(resources.slack, *slab)
    exchanges = exchanges or _choose_exchanges(sizes, limits.disk, resources.workers)
    disk = _disk_by_stage(sizes, exchanges)

    planned = {}
    for stage in _stages(sizes):
        need, time = needs[stage.name], stage.seconds()
        last = stage.last_pass_memory() or need
        slots, last_slots = resources.slots(need), resources.slots(last)
        at_once = [min(sizes.blocks, n * max(1, resources.workers)) for n in (slots, last_slots)]
        seconds = time.serial + time.passes / at_once[0] + time.last_pass / at_once[1]
        planned[stage.name] = StagePlan(
            slots,
            max(resources.projected(need), resources.projected(last)),
            disk[stage.name],
            seconds,
            int(resources.task_bytes(need)),
            last_slots,
        )
    is_long = sum(stage.seconds for stage in planned.values()) > rates.WORTH_PROBING
    pace = rates.slowness() if is_long or math.isfinite(limits.seconds) else 1
    planned = {name: replace(s, seconds=round(pace * s.seconds, 2)) for name, s in planned.items()}
    where = resources.threads, resources.workers
    execution = ExecutionPlan(
        block_rows, read_rows(work), copy_input, *where, exchanges, *slab[:2], slab[2] > 0
    )
    lost = Classify.of(sizes).given_up()
    if work.wide_bytes > model.wide_bytes:
        lost.append("the columns that the projection drops, which many labels gain from")
    return Plan(work.sizes, resources.budget, model, execution, planned, work.treatments, lost)
