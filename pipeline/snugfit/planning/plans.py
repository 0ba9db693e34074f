"""A plan has two parts: the model plan decides the answer, the execution plan only its rounding."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from typing import Any

from snugfit.sections import Section, as_html, as_text
from snugfit.solvers.chebyshev import ONE_CYCLE
from snugfit.units import duration_text, size_text

CONVERGED_PASSES = 50


@dataclass(frozen=True)
class Workload:
    """All that the planner knows of the data."""

    rows: int
    columns: int
    dimensions: int  # of a reduced row: at most this many, until the sample has been seen
    labels: int = 0
    classes: int = 0
    sparse_values: float | None = None  # per row, where the data is wide and mostly zero
    stored_values: int = 1  # per row, as it is read
    has_ids: bool = False
    id_bytes: int = 0
    # Until the sample has been seen, these two are the most that they can be.
    wide_bytes: int = 0
    has_table_columns: bool = True
    # The peak of reading some rows in place. None if the input can only be read from a copy.
    read_bytes: Callable[[int], int] | None = None
    chunk_rows: int = 1
    staging_memory: int = 0
    staging_imports: int = 0
    staging_disk: int = 0
    is_staged: bool = False  # it has been copied, or will be read in place
    most_dimensions: int = 0  # that the sample had to allow for, once it has been seen
    treatments: list[tuple[str, str]] = field(default_factory=list)  # of a table's columns
    remote: bool = False  # the scratch is on an object store, where each request is slow

    @property
    def sizes(self) -> dict[str, int]:
        return {
            name: getattr(self, name)
            for name in ("rows", "columns", "dimensions", "labels", "classes")
        }

    @property
    def values_per_row(self) -> int:
        return int(self.sparse_values or self.columns)


@dataclass(frozen=True)
class ModelPlan:
    """Sizes of a part that the method does not have are 0."""

    method: str
    transfer: str
    graph_rows: int = 0
    neighbors: int = 0
    components: int = 0
    region_rows: int = 0
    cell_rows: int = 0
    probes: int = 0
    kernel_rows: int = 0
    landmarks: int = 0
    rank: int = 0
    iterations: int = 0  # passes of the graph, or steps of SoCK
    tolerance: float = 0.0
    is_relative: bool = False  # the tolerance is a share of 1 - λ for the last eigenvalue
    pool_rows: int = 0
    wide_bytes: int = 0  # of a wide row
    anchors: int = 0  # the most labelled rows that serve as landmarks; the experts' sizes follow
    trees: bool = False

    @property
    def probed_cells(self) -> int:
        return min(self.probes, 2 * self.graph_rows // max(1, self.cell_rows) + 1)

    @property
    def likely_passes(self) -> int:
        is_tight = self.tolerance < (0.5 if self.is_relative else 0.01)
        return min(self.iterations, CONVERGED_PASSES if is_tight else ONE_CYCLE)

    @property
    def columns(self) -> int:
        return self.components + self.rank


@dataclass(frozen=True)
class Exchanges:
    """How much is in flight at once, which bounds the scratch."""

    halo_bytes: int = 0  # of one step of the graph operator
    search_blocks: int = 1  # of nodes that look for their neighbours together
    wave_blocks: int = 1  # of rows that get the graph's values together


@dataclass(frozen=True)
class ExecutionPlan:
    block_rows: int
    read_rows: int
    copy_input: bool
    threads: int
    workers: int
    exchanges: Exchanges
    held_columns: int = 0  # of the eigenvectors, that one task holds for all nodes
    holds_matrix: bool = False
    shares_slab: bool = False  # the threads of one process hold those columns together


@dataclass(frozen=True)
class StagePlan:
    threads: int
    memory: int
    disk: int = 0
    seconds: float = 0.0
    task_memory: int | None = None  # by which a worker that joins later knows what it can take
    last_threads: int = 0  # where the stage's last pass is lighter than the others


@dataclass(frozen=True)
class Plan:
    """What `fit` would do, and what that would cost."""

    data: dict[str, Any]
    budget: dict[str, Any]
    model: ModelPlan
    execution: ExecutionPlan
    stages: dict[str, StagePlan]
    treatments: list[tuple[str, str]] = field(default_factory=list)  # of a table's columns
    given_up: list[str] = field(default_factory=list)  # to keep the budgets
    bought: list[str] = field(default_factory=list)  # with time beyond the default's

    @property
    def memory(self) -> int:
        return max(stage.memory for stage in self.stages.values())

    @property
    def disk(self) -> int:
        return max(stage.disk for stage in self.stages.values())

    @property
    def seconds(self) -> float:
        return sum(stage.seconds for stage in self.stages.values())

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Plan:
        exchanges = Exchanges(**stored["execution"]["exchanges"])
        execution = ExecutionPlan(**stored["execution"] | {"exchanges": exchanges})
        stages = {name: StagePlan(**stage) for name, stage in stored["stages"].items()}
        model, notes = (
            ModelPlan(**stored["model"]),
            (stored["treatments"], stored["given_up"], stored["bought"]),
        )
        return cls(stored["data"], stored["budget"], model, execution, stages, *notes)

    def to_dict(self) -> dict[str, Any]:
        return asdict(self) | {"memory": self.memory, "disk": self.disk, "seconds": self.seconds}

    def __repr__(self) -> str:
        return as_text(plan_sections(self.to_dict()))

    def _repr_html_(self) -> str:
        return as_html(plan_sections(self.to_dict()))


def plan_sections(plan: dict[str, Any]) -> list[Section]:
    data, model, execution = plan["data"], plan["model"], plan["execution"]
    labels = f", {data['labels']:,} labels in {data['classes']} classes" if data["labels"] else ""
    where = f"{execution['threads']} threads"
    if execution["workers"]:
        where = f"{execution['workers']} workers with {where} each"
    rows = [
        ("data", f"{data['rows']:,} × {data['columns']:,}{labels}"),
        ("reduced", f"to at most {data['dimensions']} dimensions"),
        ("method", f"{model['method']}, {model['transfer']} transfer"),
    ]
    if model["graph_rows"]:
        sizes = f"k = {model['neighbors']}, m = {model['components']}, "
        if model["iterations"] <= ONE_CYCLE:
            sizes += "one cycle"
        else:
            sizes += f"tolerance {model['tolerance']:g}"
            sizes += " of the last 1 - λ" if model.get("is_relative") else ""
        rows.append(("graph", f"{sizes}, {_rows_used(model['graph_rows'], data['rows'])}"))
    if model["landmarks"]:
        sizes = f"{model['landmarks']:,} landmarks, rank {model['rank']}"
        rows.append(("kernel", f"{sizes}, {_rows_used(model['kernel_rows'], data['rows'])}"))
    if model.get("wide_bytes"):
        rows.append(("wide rows", f"at most {model['wide_bytes']:,} bytes each"))
    if plan.get("bought"):
        rows.append(("the time buys", "; ".join(plan["bought"])))
    rows += [("gives up", lost) for lost in plan.get("given_up", ())]
    rows += [
        ("blocks", f"{execution['block_rows']:,} rows, on {where}"),
        (
            "memory",
            f"{size_text(plan['memory'])} projected, {size_text(plan['budget']['memory'])} allowed",
        ),
        ("disk", f"at most {size_text(plan['disk'])}"),
    ]
    if plan["seconds"]:  # predicting makes no estimate
        rows.append(("time", f"about {duration_text(plan['seconds'])}"))
    stages = [
        (
            name,
            stage["threads"],
            size_text(stage["memory"]),
            size_text(stage["disk"]),
            duration_text(stage["seconds"]) if plan["seconds"] else "-",
        )
        for name, stage in plan["stages"].items()
    ]
    sections = [
        Section("Plan", rows),
        Section("Stages", stages, ("stage", "threads", "memory", "disk", "time"), figures=True),
    ]
    if plan["treatments"]:
        columns = plan["treatments"]
        sections.append(Section("Columns", columns, ("column", "treatment"), len(columns)))
    return sections


def _rows_used(used: int, rows: int) -> str:
    return "on all rows" if used >= rows else f"on {used:,} rows and extended to the rest"
